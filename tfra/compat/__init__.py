"""Every private name of TensorFlow that tfra uses. tests/compat/test_private_names.py pins each."""
