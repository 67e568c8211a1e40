"""From input columns to the features that learners see: bins, categories and groups of categories."""
