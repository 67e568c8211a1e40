"""Cases of the contract suite that a learner cannot meet by its nature. The learner's docs must say so too."""

# By test, then by learner.
EXEMPTIONS: dict[str, dict[str, str]] = {
    "test_missing_values_take_the_side_that_was_learnt": {"c45": "sends a missing value down every branch"},
}
