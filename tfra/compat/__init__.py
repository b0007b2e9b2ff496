"""Every private name of TensorFlow that tfra uses. tests/test_private_names.py pins each."""
