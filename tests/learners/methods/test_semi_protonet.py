from data_prep.episodes.sampler import add_unlabelled_samples, sample_episodes
from tests.builders import build_spec, build_trial_data


def test_rule_1_unlabelled_samples_share_no_patient_with_the_queries():
    spec = build_spec("semi_protonet")
    pool = build_trial_data(spec).test.pool
    episodes = sample_episodes(pool, spec.shape, 200, 0, "test")
    episodes = add_unlabelled_samples(pool, episodes, 30, 0)
    for unlabelled, query, classes in zip(
        episodes.unlabelled, episodes.query, episodes.classes, strict=True
    ):
        assert not set(pool.patients[unlabelled, 0]) & set(pool.patients[query, 0])
        assert set(pool.label[unlabelled]) <= set(classes)
