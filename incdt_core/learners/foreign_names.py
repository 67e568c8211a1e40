"""What incdt has in place of the parameters of LightGBM, XGBoost, CatBoost and scikit-learn."""

# By our setting, the names that it has elsewhere.
OTHER_NAMES = {
    "max_trees": "n_estimators num_iterations num_iteration num_boost_round num_round num_rounds num_trees nrounds "
    "iterations max_iter",
    "learning_rate": "eta shrinkage_rate",
    "max_leaves": "num_leaves max_leaf_nodes",
    "max_depth": "depth",
    "min_leaf_rows": "min_child_samples min_data_in_leaf min_data min_samples_leaf",
    "l2": "reg_lambda lambda_l2 lambda l2_leaf_reg l2_regularization",
    "bins": "max_bin max_bins border_count",
    "seed": "random_state random_seed",
    "categorical": "categorical_feature categorical_features categorical_column cat_features",
    "text": "text_features",
    "power": "tweedie_variance_power",
    "quantile": "quantile_alpha",
    "label": "label_column target",
    "weight": "weight_column",
    "ignore": "ignore_column ignored_features",
}
# For the names that no setting stands for one to one, what to do.
ADVICE = {
    "eval_set eval_x eval_y evals eval_names eval_sample_weight valid valid_sets validation validation_fraction "
    "early_stopping early_stopping_round early_stopping_rounds n_iter_no_change od_wait od_type use_best_model "
    "callbacks": (
        "incdt holds rows out by itself to decide when to stop. To measure the finished model, pass --validation or "
        "--holdout to the command, or call the estimator's score."
    ),
    "out_of_time oot has_time time_series_split": (
        'For out-of-time validation, set "time" to the column of dates, and "holdout" to the share of the latest rows. '
        "`incdt backtest` replays every period."
    ),
    "init_score base_margin baseline offset": (
        'If it is the log of an exposure, set "exposure" to the column that holds the exposure itself.'
    ),
    "objective loss_function application": (
        'Classes need none. For a number, pass --task regression or use TreeRegressor. boosted then takes a "loss".'
    ),
    "monotone_constraints monotonic_cst": 'Set "monotone" by name, as in monotone={"age": "up"} or --monotone age=up.',
    "scale_pos_weight is_unbalance class_weights auto_class_weights": (
        'To predict a rare class more often, set "threshold" or "cost". "class_weight" changes the probabilities too.'
    ),
    "min_child_weight min_sum_hessian_in_leaf": 'The nearest is "min_leaf_rows", which counts rows and not hessians.',
    "min_split_gain min_gain_to_split min_split_loss gamma": 'To ask more of each split, raise "evidence".',
    "reg_alpha lambda_l1 alpha": 'There is no L1 penalty. boosted has "l2", and "quantile" for a quantile loss.',
    "subsample subsample_freq bagging_fraction bagging_freq bagging_temperature colsample_bytree colsample_bylevel "
    "colsample_bynode feature_fraction rsm": "Sampling is left to the learner, so leave it out.",
    "boosting boosting_type booster tree_method": 'Choose the algorithm with "learner", such as boosted.',
    "metric metrics eval_metric": 'All metrics are reported. "gate_metric" chooses the one that retraining compares.',
    "init_model xgb_model warm_start": "To go on from a trained model, run `incdt retrain` or call partial_fit.",
    "n_jobs num_threads nthread thread_count": "The environment variable INCDT_THREADS limits the threads.",
    "verbose verbosity silent num_class enable_categorical": "incdt needs none, so leave it out.",
}
_SETTING_OF = {name: setting for setting, names in OTHER_NAMES.items() for name in names.split()}
_ADVICE_FOR = {name: advice for names, advice in ADVICE.items() for name in names.split()}


def our_setting(name: str) -> str | None:
    return _SETTING_OF.get(name.lower())


def advice_for(name: str) -> str:
    """One or more sentences. Empty for a name that is not another library's."""
    setting = our_setting(name)
    return f'incdt calls it "{setting}".' if setting else _ADVICE_FOR.get(name.lower(), "")
