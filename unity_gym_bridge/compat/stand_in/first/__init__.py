"""A folder for `sys.path`, in which images are channel first."""
