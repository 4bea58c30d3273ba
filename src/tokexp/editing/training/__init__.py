"""One run of `extend` or `replace`, for any kind of model: its data, its languages and its history."""
