from bids_data import dataset  # noqa: F401
