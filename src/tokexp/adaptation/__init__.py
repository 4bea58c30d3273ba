"""The whole job in one call. adapt.py is the recipe, and each other module is one of its steps."""
