"""Pipelines from well-known tutorials and scripts keep their records through `from_dataset`.

Each is rebuilt from its source's steps, on made-up data in which a record carries its id. It
returns the dataset, and a function that finds the ids in one batch, with a row for each record.
Where the source repeats for ever, the pipeline ends with a `take` of some steps.
"""

import collections
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfra

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("ignore:This `shuffle` mixes only a buffer"),
]

Dataset = tf.data.Dataset
AUTOTUNE = tf.data.AUTOTUNE


# The data


def write_images(folder, ids, width=8):
    """Every pixel of an image is its id."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = [f"{folder}/{n:03}.png" for n in ids]
    for n, name in zip(ids, names, strict=True):
        Image.fromarray(np.full((8, width, 3), n, np.uint8)).save(name)
    return names


def load_image(name):
    return tf.image.resize(tf.io.decode_png(tf.io.read_file(name), 3), [8, 8])


def write_sounds(folder, ids):
    """Every sample of a sound is its id, in 128ths."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = [f"{folder}/{n:03}.wav" for n in ids]
    for n, name in zip(ids, names, strict=True):
        tf.io.write_file(name, tf.audio.encode_wav(tf.fill([32 + n % 5 * 8, 1], n / 128), 16_000))
    return names


def write_examples(lengths=(20, 31, 12, 25)):
    """Files of examples, whose `tokens` are their `id` some times over."""
    names = [f"part-{n}.tfrecord" for n in range(len(lengths))]
    for file, (name, length) in enumerate(zip(names, lengths, strict=True)):
        with tf.io.TFRecordWriter(name) as writer:
            for n in range(100 * file + 1, 100 * file + 1 + length):
                example = tf.train.Example()
                example.features.feature["id"].int64_list.value.append(n)
                example.features.feature["tokens"].int64_list.value.extend([n] * (1 + n % 9))
                writer.write(example.SerializeToString())
    return names


def parse_example(record):
    features = {"id": tf.io.FixedLenFeature([], tf.int64)}
    features["tokens"] = tf.io.VarLenFeature(tf.int64)
    example = tf.io.parse_single_example(record, features)
    return {"id": example["id"], "tokens": tf.sparse.to_dense(example["tokens"])}


def sentences(word, count=48):
    return [" ".join([f"{word}{n}"] * (1 + n % 4)) for n in range(count)]


def vectorizer(texts, **options):
    words = sorted({word for text in texts for word in text.split()})
    return keras.layers.TextVectorization(vocabulary=words, **options)


def firsts(*tensors):
    """The first value of each record, in each tensor."""
    return [np.reshape(x, (len(x), -1))[:, 0] for x in tf.nest.flatten(tensors)]


# TensorFlow's tutorials


def pix2pix():
    """The pix2pix tutorial: a photo and its drawing in one file, cropped and flipped together."""
    write_images("facades", range(24), width=16)

    def load(name):
        both = tf.cast(tf.io.decode_png(tf.io.read_file(name), 3), tf.float32)
        stacked = tf.image.resize(tf.stack([both[:, :8], both[:, 8:]]), [10, 10], "nearest")
        drawing, photo = tf.unstack(tf.image.random_crop(stacked, [2, 8, 8, 3]))
        if tf.random.uniform(()) > 0.5:
            drawing, photo = tf.image.flip_left_right(drawing), tf.image.flip_left_right(photo)
        return drawing, photo

    names = Dataset.list_files("facades/*.png", seed=1)
    return names.map(load, AUTOTUNE).shuffle(400, seed=2).batch(1), firsts


def cyclegan():
    """The CycleGAN tutorial: two shuffled sets of different sizes, zipped."""

    def side(names, seed):
        images = Dataset.from_tensor_slices(names).map(load_image).cache()
        jittered = images.map(tf.image.random_flip_left_right, AUTOTUNE)
        return jittered.shuffle(10, seed=seed).batch(1)

    horses, zebras = write_images("horses", range(20)), write_images("zebras", range(50, 77))
    return Dataset.zip(side(horses, 1), side(zebras, 2)), firsts


def text_generation():
    """The tutorial on text generation with an RNN: one text, cut up by `batch`."""
    sequences = Dataset.from_tensor_slices(np.arange(445)).batch(11, drop_remainder=True)
    pairs = sequences.map(lambda sequence: (sequence[:-1], sequence[1:]))
    batches = pairs.shuffle(10_000, seed=1).batch(8, drop_remainder=True).prefetch(AUTOTUNE)
    return batches, lambda inputs, targets: [inputs, targets]


def word2vec():
    """The word2vec tutorial: lines that are not empty, vectorized in batches, and cached."""
    texts = sentences("w")
    Path("plays.txt").write_text("\n\n".join(texts))
    lines = tf.data.TextLineDataset("plays.txt")
    lines = lines.filter(lambda line: tf.cast(tf.strings.length(line), bool))
    vectors = lines.batch(16).prefetch(AUTOTUNE).map(vectorizer(texts, output_sequence_length=4))
    batches = vectors.unbatch().shuffle(10_000, seed=1).batch(8, drop_remainder=True)
    return batches.cache().prefetch(AUTOTUNE), lambda words: [words]


def imbalanced_data():
    """The tutorial on imbalanced data: the rare class is oversampled."""

    def of_class(ids, label):
        rows = Dataset.from_tensor_slices((ids, np.full(len(ids), label)))
        return rows.shuffle(100, seed=label + 1).repeat()

    classes = [of_class(np.arange(7), 1), of_class(np.arange(100, 190), 0)]
    resampled = Dataset.sample_from_datasets(classes, [0.5, 0.5], seed=3)
    return resampled.batch(16).prefetch(2).take(8), firsts


def transfer_learning():
    """The transfer learning tutorial: a test set is cut from the batches of a folder."""
    write_images("pets/cats", range(20))
    write_images("pets/dogs", range(50, 73))
    batches = keras.utils.image_dataset_from_directory(
        "pets", batch_size=4, image_size=(8, 8), seed=1, verbose=False
    )
    return batches.skip(batches.cardinality() // 5).prefetch(AUTOTUNE), firsts


def segmentation():
    """The image segmentation tutorial: two layers with one seed flip an image and its mask."""
    images = np.arange(30.0).reshape(-1, 1, 1, 1) + np.array([0, 100]).reshape(1, 1, 2, 1)
    flip_image, flip_mask = (keras.layers.RandomFlip("horizontal", seed=42) for _ in range(2))
    pairs = Dataset.from_tensor_slices((images, -images)).map(lambda x, y: (x, y), AUTOTUNE)
    batches = pairs.cache().shuffle(1000, seed=1).batch(8).repeat()
    flipped = batches.map(lambda x, y: (flip_image(x), flip_mask(y))).prefetch(AUTOTUNE)
    return flipped.take(10), lambda x, y: [np.min(x, (1, 2, 3)), x + y]


def audio_keywords():
    """The tutorial on keyword recognition: `shard` halves the batches of the validation set."""
    write_sounds("commands/no", range(30))
    write_sounds("commands/yes", range(50, 80))
    _, validation = keras.utils.audio_dataset_from_directory(
        "commands",
        batch_size=4,
        validation_split=0.5,
        subset="both",
        seed=0,
        output_sequence_length=32,
        verbose=False,
    )
    sounds = validation.map(lambda sound, label: (tf.squeeze(sound, -1), label), AUTOTUNE)
    return sounds.shard(2, 1).cache().prefetch(AUTOTUNE), firsts


def forecasting():
    """The time series tutorial: shuffled windows, each split into inputs and labels."""
    table = np.arange(90, dtype=np.float32)[:, None] + np.array([0, 1000], np.float32)
    windows = keras.utils.timeseries_dataset_from_array(
        table, None, sequence_length=7, batch_size=8, shuffle=True, seed=1
    )

    def split_window(window):
        inputs, labels = window[:, :6, :], tf.stack([window[:, 6:, 1]], axis=-1)
        inputs.set_shape([None, 6, None])
        return inputs, labels

    return windows.map(split_window), lambda inputs, labels: [inputs, labels]


def structured_data():
    """The tutorial on Keras's preprocessing layers: a dict of columns, and a label."""
    ids = np.arange(50)
    columns = {"age": ids[:, None], "breed": np.array([[f"breed {n}"] for n in ids])}
    rows = Dataset.from_tensor_slices((columns, ids % 2))
    return rows.shuffle(len(ids), seed=1).batch(8).prefetch(8), firsts


def transformer():
    """The Transformer tutorial: batches of sentence pairs, tokenized, trimmed and padded."""
    portuguese, english = sentences("pt"), sentences("en")
    tokenize = vectorizer(portuguese + english, ragged=True)

    def prepare(source, target):
        source, target = tokenize(source)[:, :3], tokenize(target + " end")[:, :4]
        return (source.to_tensor(), target[:, :-1].to_tensor()), target[:, 1:].to_tensor()

    pairs = Dataset.from_tensor_slices((portuguese, english)).shuffle(20_000, seed=1)
    return pairs.batch(10).map(prepare, AUTOTUNE).prefetch(AUTOTUNE), firsts


def labelled_text_files():
    """The tutorial on loading text: a label for each file, a frozen shuffle, and a split."""
    lines = None
    for label, author in enumerate(["cowper", "derby", "butler"]):
        Path(author).write_text("\n".join(sentences(author, 20)))
        own = tf.data.TextLineDataset(author).map(lambda line, label=label: (line, label))
        lines = own if lines is None else lines.concatenate(own)
    shuffled = lines.shuffle(50_000, seed=1, reshuffle_each_iteration=False)
    words = shuffled.map(lambda line, label: (tf.strings.split(line), label))
    return words.skip(15).shuffle(50_000, seed=2).padded_batch(8).prefetch(AUTOTUNE), firsts


def recommender():
    """The retrieval tutorial of TensorFlow Recommenders, which sets a global seed too."""
    tf.random.set_seed(42)
    ratings = Dataset.range(100).map(lambda n: {"user": tf.as_string(n), "movie": n % 17})
    shuffled = ratings.shuffle(100_000, seed=42, reshuffle_each_iteration=False)
    return shuffled.take(80).shuffle(100_000).batch(32).cache(), firsts


# The examples of keras.io


def mixup():
    """The MixUp example: two shuffles of one set are zipped, and their batches blended."""
    ids = np.arange(44, dtype=np.float32)

    def blend(one, two):
        share = tf.random.gamma([tf.shape(one[0])[0]], 0.2)
        return one[0] * share + two[0] * (1 - share), one[1], two[1]

    one, two = (Dataset.from_tensor_slices((ids, ids)).shuffle(20, n).batch(8) for n in (1, 2))
    return Dataset.zip(one, two).map(blend, AUTOTUNE), lambda _, *labels: labels


def siamese_triplets():
    """The example of a Siamese network with a triplet loss: shuffled negatives, and a split."""
    left, right = write_images("left", range(30)), write_images("right", range(100, 130))
    anchors, positives = Dataset.from_tensor_slices(left), Dataset.from_tensor_slices(right)
    negatives = Dataset.from_tensor_slices(left + right).shuffle(4096, seed=1)
    triplets = Dataset.zip(anchors, positives, negatives).shuffle(1024, seed=2)
    images = triplets.map(lambda *names: tuple(map(load_image, names)))
    return images.take(24).batch(5).prefetch(AUTOTUNE), firsts


def captioning():
    """The image captioning example: an image, and its five captions."""
    names = write_images("flickr", range(20))
    captions = [[f"photo{n} caption{k}" for k in range(5)] for n in range(20)]
    vectorize = vectorizer([text for own in captions for text in own], output_sequence_length=3)
    pairs = Dataset.from_tensor_slices((names, captions)).shuffle(16, seed=1)
    loaded = pairs.map(lambda name, texts: (load_image(name), vectorize(texts)), AUTOTUNE)
    return loaded.batch(6).prefetch(AUTOTUNE), lambda x, texts: [*firsts(x), texts]


def ctc_speech():
    """The example of speech recognition with CTC: spectrograms and transcripts, padded."""
    names = write_sounds("speech", range(1, 23))
    characters = keras.layers.StringLookup(vocabulary=list("0123456789"))

    def encode(name, transcript):
        sound = tf.squeeze(tf.audio.decode_wav(tf.io.read_file(name))[0], -1)
        spectrogram = tf.abs(tf.signal.stft(sound, frame_length=16, frame_step=8))
        return spectrogram, characters(tf.strings.unicode_split(transcript, "UTF-8"))

    pairs = Dataset.from_tensor_slices((names, [str(n) for n in range(1, 23)]))
    batches = pairs.map(encode, AUTOTUNE).padded_batch(4).prefetch(AUTOTUNE)
    return batches, lambda spectrograms, labels: [spectrograms, labels]


# Training scripts


def bert_pretraining():
    """BERT's pretraining input in the Model Garden: shuffled files that repeat, interleaved."""
    names = Dataset.list_files(write_examples(), shuffle=False).repeat().shuffle(4, seed=1)
    records = names.interleave(tf.data.TFRecordDataset, 8, num_parallel_calls=AUTOTUNE)
    examples = records.shuffle(100, seed=2).map(parse_example, AUTOTUNE)
    pairs = examples.map(lambda x: ({"input_word_ids": x["tokens"][:1]}, x["id"]), AUTOTUNE)
    return pairs.batch(8, drop_remainder=True).prefetch(AUTOTUNE).take(20), firsts


def wmt_translation():
    """The Model Garden's Transformer input: short examples, batched by their length."""
    write_examples()
    names = Dataset.list_files("part-*", seed=1)
    records = names.interleave(tf.data.TFRecordDataset, 2, num_parallel_calls=AUTOTUNE)
    short = records.map(parse_example, AUTOTUNE).filter(lambda x: tf.size(x["tokens"]) <= 7)
    sizes = tf.constant([8, 4, 2], tf.int64)
    batches = short.group_by_window(
        lambda x: tf.size(x["tokens"], tf.int64) // 3,
        lambda bucket, window: window.padded_batch(sizes[bucket]),
        window_size_func=lambda bucket: sizes[bucket],
    )
    return batches.repeat(2).prefetch(AUTOTUNE), firsts


def t5_span_corruption():
    """T5's pretraining input: a random chunk of each text, joined, cut again, and mixed."""

    def chunk(tokens, seed):
        start = tf.random.stateless_uniform([], seed, 0, tf.size(tokens), tf.int32)
        return tokens[start : start + 4]

    records = tf.data.TFRecordDataset(write_examples())
    texts = records.map(lambda record: parse_example(record)["tokens"], AUTOTUNE)
    texts = texts.filter(lambda tokens: tf.size(tokens) > 0)
    chunks = Dataset.zip(texts, Dataset.random(seed=1).batch(2)).map(chunk, AUTOTUNE)
    joined = chunks.padded_batch(16).map(lambda rows: tf.boolean_mask(rows, rows > 0), AUTOTUNE)
    pieces = joined.flat_map(lambda tokens: Dataset.from_tensor_slices(tokens).batch(6, True))
    return pieces.shuffle(1000, seed=2).batch(4), lambda tokens: [tokens]


HAS_A_LENGTH = {
    pix2pix: True,
    cyclegan: True,
    text_generation: True,
    word2vec: True,
    imbalanced_data: True,
    transfer_learning: True,
    segmentation: True,
    audio_keywords: True,
    forecasting: True,
    structured_data: True,
    transformer: True,
    labelled_text_files: True,
    recommender: True,
    mixup: True,
    siamese_triplets: True,
    captioning: True,
    ctc_speech: True,
    bert_pretraining: True,
    wmt_translation: False,
    t5_span_corruption: False,
}


def first_pass(dataset, ids_in):
    """How often each record comes, and the number of batches."""
    records, batches = collections.Counter(), list(dataset)
    for batch in batches:
        columns = ids_in(*batch) if isinstance(batch, tuple) else ids_in(batch)
        rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
        records.update(map(repr, rows))
    return records, len(batches)


@pytest.mark.parametrize("build", HAS_A_LENGTH, ids=lambda build: build.__name__)
def test_a_public_pipeline_keeps_its_records(build):
    """Each side builds its own pipeline, since a pass moves tf.data's seeds on."""
    expected, _ = first_pass(*build())
    stock, ids_in = build()
    ours = tfra.from_dataset(stock)
    found, batches = first_pass(ours, ids_in)

    assert len(expected) > 10
    assert found == expected
    if HAS_A_LENGTH[build]:
        assert len(ours) == batches
    else:
        with pytest.raises(TypeError):
            len(ours)
