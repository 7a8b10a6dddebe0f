"""Reading BIDS datasets: names, sidecars, events, confounds and BOLD images."""
