"""Keras 2, and a custom loop under TensorFlow's own strategy."""

import tensorflow as tf

import tfra
from jobs.models import flat_weights, ids_of, make_strategy


def fit(path):
    import tf_keras  # which the other job runs without

    strategy, seen = make_strategy(), []

    class Model(tf_keras.Sequential):
        def train_step(self, data):
            tf.numpy_function(lambda x: seen.append(ids_of(x)), [data[0]], [])
            return super().train_step(data)

    with strategy.scope():
        model = Model([tf_keras.layers.Dense(2, "softmax", input_shape=(4,))])
        model.compile("sgd", "sparse_categorical_crossentropy")
    data = tfra.HDF5Dataset(path, ("x", "y"))
    history = model.fit(data.shuffle().batch(6), validation_data=data.batch(6), epochs=3, verbose=0)
    return {"seen": seen, "weights": flat_weights(model), "history": history.history}


def stock_strategy(path):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    data = tfra.HDF5Dataset(path, "x")
    unseeded = [
        lambda: data.shuffle(),
        lambda: data.shuffle().batch(2).rebatch(2).unbatch(),
        lambda: data.shuffle(seed=0).batch(2).rebatch(2).unbatch().shuffle(9),
        lambda: tf.data.Dataset.zip(data.shuffle(), tf.data.Dataset.range(9)),
    ]
    refusals = []
    for make in unseeded:
        try:
            refusals.append(repr(strategy.experimental_distribute_dataset(make().batch(6))))
        except tf.errors.OpError as error:
            refusals.append(str(error))
    strategy.experimental_distribute_dataset(data.shuffle(seed=0).batch(6))
    strategy.experimental_distribute_dataset(
        data.shuffle(seed=0).batch(6).rebatch(6).unbatch().batch(6)
    )
    distributed = tfra.distribute(data.shuffle().batch(6), strategy)
    passes = [
        [ids_of(*strategy.experimental_local_results(x)) for x in distributed] for _ in range(2)
    ]
    return {"passes": passes, "refusals": refusals}
