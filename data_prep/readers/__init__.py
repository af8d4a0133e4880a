"""One module per dataset `kind`. Each registers a `Reader`."""

from data_prep.readers.base import READERS, Reader

__all__ = ["READERS", "Reader"]
