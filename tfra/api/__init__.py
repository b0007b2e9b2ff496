"""`Dataset` and its constructors: tf.data's face over a plan."""
