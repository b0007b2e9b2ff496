"""All that serves a pipeline which has left the index level, as after `unbatch`."""
