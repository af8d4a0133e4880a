"""From files to episode indices: manifests, preprocessed stores, splits and sampling."""
