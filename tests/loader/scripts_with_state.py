"""Small scripts whose results rest on when and where their code runs.

Each takes a loader's class, with its workers already chosen, and returns what it saw.
"""

import collections
import contextlib
import copy
import functools
import io
import itertools
import multiprocessing
import os
import random
import sqlite3
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map
from torchvision import datasets
from torchvision import transforms as T

SCRIPTS = []
SIZE = 24
level = 0


def script(function):
    SCRIPTS.append(function)
    return function


class Stateful(data.Dataset):
    """Sample i is `get(self, i)`."""

    def __init__(self, get, length=SIZE, **state):
        vars(self).update(state, get=get, length=length)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.get(self, index)


class Table(data.Dataset):
    """Only looks rows up, so our loader reads it a batch at a time."""

    def __init__(self):
        self.x, self.y, self.transform = np.arange(SIZE * 2.0).reshape(-1, 2), [0] * SIZE, None

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        row = self.x[index]
        if self.transform is not None:
            row = self.transform(row)
        return row, self.y[index]


class Stream(data.IterableDataset):
    def __init__(self, make, **state):
        vars(self).update(state, make=make)

    def __iter__(self):
        return iter(self.make(self))


def digits(transform, target_transform=None):
    """MNIST, without its files. Its pixels are 0 or 255, which no arithmetic rounds."""
    dataset = object.__new__(datasets.MNIST)
    dataset.data = torch.randint(2, (SIZE, 4, 4), dtype=torch.uint8) * 255
    dataset.targets = torch.arange(SIZE)
    dataset.transform, dataset.target_transform = transform, target_transform
    return dataset


def between_epochs(loader, edit=lambda epoch: None):
    seen = list(loader)
    edit(1)
    return seen + list(loader)


def within_an_epoch(loader, edit):
    seen = []
    for step, batch in enumerate(loader, 1):
        seen.append(batch)
        edit(step)
    return seen


def setter(owner, name, make=lambda number: number):
    return lambda number: setattr(owner, name, make(number))


def or_errors(loader):
    batches, seen = iter(loader), []
    while len(seen) < SIZE:
        try:
            seen.append(next(batches))
        except StopIteration:
            break
        except (LookupError, RuntimeError, TypeError) as error:
            seen.append(type(error))
    return seen


# Datasets that are edited between epochs.


@script
def an_attribute(Loader):
    dataset = Stateful(lambda self, i: i + self.epoch, epoch=0)
    return between_epochs(Loader(dataset, 4, shuffle=True), setter(dataset, "epoch"))


@script
def one_hot_labels_that_keep_their_sum(Loader):
    labels = np.tile(np.eye(10, dtype="f")[0], (50_000, 1))
    loader = Loader(Stateful(lambda self, i: labels[i].argmax()), 4)
    return between_epochs(loader, lambda _: labels.__setitem__(slice(20), np.eye(10)[2]))


@script
def a_tensor_edited_through_numpy(Loader):
    labels = np.zeros((50_000, 10), "f")
    dataset = Stateful(lambda self, i: self.y[i] + 0, y=torch.from_numpy(labels))
    return between_epochs(Loader(dataset, 4), labels.fill)


@script
def an_inference_tensor(Loader):
    with torch.inference_mode():
        labels = torch.zeros(SIZE)
        return between_epochs(Loader(Stateful(lambda _, i: labels[i] + 0), 4), labels.fill_)


@script
def a_class_attribute(Loader):
    kind = type("Scaled", (Stateful,), {"scale": 0})
    return between_epochs(Loader(kind(lambda self, i: i * self.scale), 4), setter(kind, "scale"))


@script
def a_global(Loader):
    globals().update(level=0)
    loader = Loader(Stateful(lambda *_: level), 4)
    return between_epochs(loader, lambda epoch: globals().update(level=epoch))


@script
def an_environment_variable(Loader):
    loader = Loader(Stateful(lambda *_: os.environ.get("CURRICULUM", "easy")), 4)
    try:
        return between_epochs(loader, lambda _: os.environ.update(CURRICULUM="hard"))
    finally:
        del os.environ["CURRICULUM"]


@script
def a_dataset_that_grows(Loader):
    items = list(range(9))
    return between_epochs(Loader(items, 4, shuffle=True), lambda _: items.extend(range(50, 55)))


@script
def a_teacher_that_learns(Loader):
    teacher = torch.nn.Embedding(SIZE, 2).requires_grad_(False)
    loader = Loader(Stateful(lambda _, i: teacher(torch.tensor(i))), 4)
    return between_epochs(loader, teacher.weight.data.add_)


@script
def labels_loaded_lazily_and_rewritten(Loader):
    def get(self, index):
        if self.labels is None:
            self.labels = np.load("labels.npy")
        return self.labels[index]

    np.save("labels.npy", np.zeros(SIZE))
    loader = Loader(Stateful(get, labels=None), 4)
    return between_epochs(loader, lambda _: np.save("labels.npy", np.ones(SIZE)))


@script
def a_file_behind_a_cache(Loader):
    read = functools.cache(Path("label").read_text)
    Path("label").write_text("old")
    loader = Loader(Stateful(lambda *_: read()), 4)
    return between_epochs(loader, lambda _: Path("label").write_text("new"))


@script
def a_subset_that_is_pruned(Loader):
    subset = data.Subset(data.TensorDataset(torch.arange(SIZE)), list(range(SIZE)))
    return between_epochs(Loader(subset, 4), setter(subset, "indices", lambda _: [7, 5, 3]))


@script
def persistent_workers_miss_edits(Loader):
    dataset = data.TensorDataset(torch.zeros(SIZE))
    loader = Loader(dataset, 4, shuffle=True, persistent_workers=bool(Loader(dataset).num_workers))
    return between_epochs(loader, dataset.tensors[0].fill_)


@script
def a_new_number_of_workers(Loader):
    loader = Loader(Stateful(lambda *_: torch.rand(())), 4)
    return between_epochs(loader, setter(loader, "num_workers", lambda _: loader.num_workers // 2))


# Datasets that are edited within an epoch.


@script
def a_level_raised_at_every_step(Loader):
    dataset = Stateful(lambda self, _: self.level, level=0)
    return within_an_epoch(Loader(dataset, 4), setter(dataset, "level"))


@script
def pseudo_labels_in_a_tensor_dataset(Loader):
    dataset = data.TensorDataset(torch.arange(SIZE), torch.zeros(SIZE))
    return within_an_epoch(Loader(dataset, 4, shuffle=True), dataset.tensors[1].fill_)


@script
def a_tables_column_replaced(Loader):
    table = Table()
    return within_an_epoch(Loader(table, 4), setter(table, "y", lambda step: [step / 2] * SIZE))


@script
def a_table_that_gains_a_transform(Loader):
    table = Table()
    return within_an_epoch(Loader(table, 4), setter(table, "transform", lambda _: np.negative))


@script
def the_parts_of_a_concatenation(Loader):
    whole = data.ConcatDataset([data.TensorDataset(torch.arange(12) * n) for n in (1, 10)])
    return within_an_epoch(Loader(whole, 4, shuffle=True), lambda _: whole.datasets.reverse())


@script
def a_transform_replaced(Loader):
    dataset = digits(T.ToTensor())
    others = [T.PILToTensor(), T.Compose([T.ToTensor(), torch.flatten])]
    return within_an_epoch(
        Loader(dataset, 4), setter(dataset, "transform", lambda n: others[n % 2])
    )


@script
def a_transforms_setting(Loader):
    crop = T.CenterCrop(4)
    loader = Loader(digits(T.Compose([crop, T.ToTensor()])), 4)
    return within_an_epoch(loader, setter(crop, "size", lambda step: (2, 2 + step % 2 * 2)))


@script
def a_step_appended_to_a_pipeline(Loader):
    pipeline = T.Compose([T.ToTensor()])
    loader = Loader(digits(pipeline), 4)
    return within_an_epoch(loader, lambda _: pipeline.transforms.append(T.Normalize([1], [2])))


@script
def the_default_dtype(Loader):
    with contextlib.ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.float32)
        loader = Loader(digits(T.ToTensor()), 8)
        return within_an_epoch(loader, lambda _: torch.set_default_dtype(torch.float64)), [*loader]


@script
def torchs_table_of_collate_functions(Loader):
    with contextlib.ExitStack() as undo:
        undo.callback(default_collate_fn_map.update, dict(default_collate_fn_map))
        summing = {int: lambda batch, **_: sum(batch)}
        return within_an_epoch(Loader(Table(), 4), lambda _: default_collate_fn_map.update(summing))


@script
def the_step_edits_its_batch(Loader):
    loader = Loader(data.TensorDataset(torch.zeros(SIZE)), 4)
    return [batch.add_(1) for _ in range(2) for (batch,) in loader]


# Datasets that keep state.


@script
def a_cursor(Loader):
    dataset = Stateful(lambda self, _: next(self.cursor), cursor=itertools.count())
    return between_epochs(Loader(dataset, 4)), next(dataset.cursor)


@script
def a_cache_that_the_script_reads(Loader):
    dataset = Stateful(lambda self, i: self.cache.setdefault(i, torch.rand(())), cache={})
    return between_epochs(Loader(dataset, 4, shuffle=True)), dataset.cache


@script
def samples_edited_in_place(Loader):
    rows = torch.zeros(SIZE, 2)
    return between_epochs(Loader(Stateful(lambda _, i: rows[i].add_(1)), 4)), rows


@script
def mixup_with_the_last_sample(Loader):
    def get(self, index):
        self.last = (self.last + index) / 2
        return self.last

    return between_epochs(Loader(Stateful(get, last=0.0), 4, shuffle=True))


@script
def the_global_generators_shared_with_the_step(Loader):
    def draws(*_):
        return torch.rand(()), random.gauss(0, 1), np.random.randn()

    loader = Loader(Stateful(draws), 3)
    return [(batch, draws()) for _ in range(2) for batch in loader]


@script
def generators_of_its_own(Loader):
    own = np.random.default_rng(1), random.Random(2), torch.Generator().manual_seed(3)
    dataset = Stateful(
        lambda *_: (own[0].random(), own[1].random(), torch.rand(1, generator=own[2]))
    )
    return between_epochs(Loader(dataset, 4)), dataset[0]


@script
def it_seeds_the_global_generator(Loader):
    return between_epochs(Loader(Stateful(lambda _, i: np.random.seed(i) or np.random.rand()), 4))


@script
def a_generator_seeded_by_worker_init_fn(Loader):
    def seed(_):
        data.get_worker_info().dataset.own.seed(data.get_worker_info().seed)

    dataset = Stateful(lambda self, _: self.own.random(), own=random.Random(0))
    return between_epochs(Loader(dataset, 4, worker_init_fn=seed))


@script
def worker_info(Loader):
    def get(self, _):
        info = data.get_worker_info()
        return (info.id, info.num_workers, info.seed, info.dataset is self) if info else -1

    return between_epochs(Loader(Stateful(get), 4))


@script
def noisy_labels_on_known_images(Loader):
    dataset = digits(T.ToTensor(), lambda label: label + int(torch.randint(9, ())))
    both = data.ConcatDataset([dataset, dataset])
    return [list(Loader(each, 8, shuffle=True)) for each in (dataset, both)]


@script
def a_gradient_through_the_samples(Loader):
    codes = torch.zeros(SIZE, requires_grad=True)
    if Loader(codes).num_workers:  # no graph leaves a process
        codes = torch.zeros(SIZE)
    for batch in Loader(Stateful(lambda _, i: codes[i] * 2), 4):
        if batch.requires_grad:
            batch.sum().backward()
    return codes.grad


@script
def getitems_that_counts_its_calls(Loader):
    class Bulk(Stateful):
        def __getitems__(self, indices):
            self.calls += 1
            return [(index, self.calls) for index in indices]

    return between_epochs(Loader(data.Subset(Bulk(None, calls=0), range(2, 20)), 4))


@script
def a_loader_inside_the_dataset(Loader):
    inner = data.DataLoader(range(6), 3, shuffle=True)
    return list(Loader(Stateful(lambda *_: next(iter(inner))), 4))


@script
def views_of_one_tensor(Loader):
    def get(self, index):
        window = torch.arange(index, index + 5)
        return window[:-1], window[1:]

    return [(inputs.zero_(), targets) for inputs, targets in Loader(Stateful(get, 4), None)]


@script
def slices_of_a_large_tensor(Loader):
    tokens = torch.arange(100_000)
    return list(Loader(Stateful(lambda _, i: tokens[i : i + 8 : 2], 4), None))


@script
def samples_of_mixed_dtypes(Loader):
    return list(
        Loader(Stateful(lambda _, i: torch.tensor(i / 3, dtype=[torch.half, None][i % 2])), 4)
    )


@script
def channels_last_samples(Loader):
    pixels = torch.rand(SIZE, 2, 2, 3).permute(0, 3, 1, 2)
    return list(Loader(data.TensorDataset(pixels), 8)), list(Loader(list(pixels.numpy()), 8))


@script
def errors_that_the_script_survives(Loader):
    ragged = Stateful(lambda _, i: torch.ones(1 + (i == 13)) / {5: {}}.get(i, [1])[0])
    return or_errors(Loader(ragged, 4)), or_errors(Loader(Table(), 4, sampler=range(16, 28)))


# Datasets that hold handles.


@script
def a_raw_descriptor(Loader):
    def get(self, index):
        with self.lock:
            os.lseek(self.descriptor, index, 0)
            return os.read(self.descriptor, 1)[0]

    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(bytes(range(SIZE)))
        dataset = Stateful(get, descriptor=file.fileno(), lock=multiprocessing.Lock())
        return list(Loader(dataset, 4, shuffle=True))


@script
def a_stream_of_lines_in_memory(Loader):
    lines = io.StringIO("\n".join(map(str, range(99))))
    return between_epochs(Loader(Stateful(lambda *_: int(lines.readline())), 4)), lines.tell()


@script
def a_database_that_is_updated(Loader):
    with contextlib.closing(sqlite3.connect(":memory:")) as rows:
        rows.execute("create table labels as select 0 as label")
        dataset = Stateful(lambda *_: rows.execute("select label from labels").fetchone()[0])
        return between_epochs(
            Loader(dataset, 4), lambda _: rows.execute("update labels set label=1")
        )


@script
def an_archive_opened_by_each_worker(Loader):
    def get(self, index):
        self.archive = self.archive or zipfile.ZipFile("rows.zip")
        return self.archive.read(str(index % 3))

    with zipfile.ZipFile("rows.zip", "w") as archive:
        for name in "012":
            archive.writestr(name, name * 2)
    return between_epochs(Loader(Stateful(get, archive=None), 4))


@script
def a_mapped_file(Loader):
    rows = np.memmap("rows", np.float32, "w+", shape=SIZE)
    return between_epochs(Loader(Stateful(lambda _, i: rows[i]), 4), rows.fill)


@script
def a_counter_shared_with_workers(Loader):
    def get(self, index):
        with reads.get_lock():
            reads.value += 1
        return index

    reads = multiprocessing.Value("i")
    return between_epochs(Loader(Stateful(get), 4)), reads.value


@script
def a_folder_whose_files_and_labels_change(Loader):
    def write(value):
        for number in range(6):
            Image.new("RGB", (4, 4), (255 * value, 0, 255)).save(f"images/a/{number}.png")

    def edit(epoch):
        write(epoch)
        folder.samples = [(path, 7) for path, _ in folder.samples[1:]]

    os.makedirs("images/a", exist_ok=True)
    write(0)
    folder = datasets.ImageFolder("images", T.ToTensor())
    return between_epochs(Loader(folder, 4), edit)


# Streams.


@script
def a_stream_that_shards_itself(Loader):
    def numbers(self):
        info = data.get_worker_info()
        return range(info.id, self.end, info.num_workers) if info else range(self.end)

    stream = Stream(numbers, end=9)
    return between_epochs(Loader(stream, 2, drop_last=True), setter(stream, "end", lambda _: 14))


@script
def a_stream_that_resumes(Loader):
    stream = Stream(lambda self: itertools.islice(self.rest, 7), rest=itertools.count())
    return between_epochs(Loader(stream, 3))


@script
def a_replay_buffer(Loader):
    buffer = collections.deque([0], maxlen=3)
    stream = Stream(lambda _: (random.choice(buffer) for _ in range(12)))
    return within_an_epoch(Loader(stream, 2), buffer.append)


# Samplers.


@script
def a_sampler_that_follows_the_loss(Loader):
    hardest = [0]
    loader = Loader(Table(), 2, sampler=(hardest[-1] for _ in range(20)))
    return within_an_epoch(loader, hardest.append)


@script
def how_far_the_sampler_is_read(Loader):
    read, marks = [], []
    batches = iter(Loader(Table(), 2, sampler=(read.append(i) or i for i in range(SIZE))))
    for _ in range(3):
        marks += [len(read), next(batches)]
    return marks


@script
def a_sampler_that_counts_its_epochs(Loader):
    class Counting:
        epoch = 0

        def __iter__(self):
            self.epoch += 1
            return iter([[self.epoch, 0], [1, 2]])

    return between_epochs(Loader(Table(), batch_sampler=Counting()))


@script
def a_sampler_that_draws_beside_the_step(Loader):
    sampler = (torch.randint(SIZE, (2,)).tolist() for _ in range(8))
    return [(batch, torch.rand(1)) for batch in Loader(Table(), batch_sampler=sampler)]


@script
def weights_that_are_updated(Loader):
    sampler = data.WeightedRandomSampler(torch.ones(SIZE), 12)
    return between_epochs(Loader(Table(), 4, sampler=sampler), sampler.weights[3:].sub_)


@script
def a_distributed_sampler(Loader):
    sampler = data.DistributedSampler(Table(), 2, 1)
    return between_epochs(Loader(Table(), 4, sampler=sampler), sampler.set_epoch)


@script
def a_batch_size_that_grows(Loader):
    loader = Loader(Table(), 4)
    return between_epochs(loader, setter(loader.batch_sampler, "batch_size", lambda _: 10))


@script
def a_loaders_own_generator_and_a_break(Loader):
    generator = torch.Generator().manual_seed(5)
    loader = Loader(Table(), 4, shuffle=True, generator=generator)
    return next(iter(loader)), list(loader), generator.get_state()


@script
def two_iterators_at_once(Loader):
    loader = Loader(Stateful(lambda _, i: (i, random.random())), 6, shuffle=True)
    return list(zip(loader, loader))


@script
def a_sampler_that_fails(Loader):
    return or_errors(Loader(Table(), sampler=([*range(7)][i] for i in range(9))))


@script
def keys_that_are_not_numbers(Loader):
    scores = {"a": 1, ("b", 2): 2}
    return between_epochs(Loader(scores, 2, sampler=[*scores] * 2), lambda _: scores.update(a=9))


# Collate functions.


@script
def a_vocabulary_built_while_collating(Loader):
    words, ids = [f"w{i % 10}" for i in range(SIZE)], {}
    loader = Loader(words, 4, collate_fn=lambda batch: [ids.setdefault(w, len(ids)) for w in batch])
    return between_epochs(loader), ids


@script
def a_collator_edited_through_the_loader(Loader):
    class Truncating:
        longest = 4

        def __call__(self, samples):
            return samples[: self.longest]

    loader = Loader(range(SIZE), 4, collate_fn=Truncating())
    return within_an_epoch(loader, setter(loader.collate_fn, "longest")), list(loader)


@script
def a_collate_fn_replaced(Loader):
    loader = Loader(data.TensorDataset(torch.arange(SIZE)), 4)
    return within_an_epoch(loader, setter(loader, "collate_fn", lambda _: len)), list(loader)


@script
def masking_while_collating(Loader):
    loader = Loader(
        range(SIZE), 4, collate_fn=lambda ids: torch.tensor(ids) * (torch.rand(4) > 0.5)
    )
    return between_epochs(loader)


@script
def a_collate_fn_bound_to_its_dataset(Loader):
    class Own(Stateful):
        def collate(self, samples):
            return samples, self.last

    dataset = Own(lambda self, i: setattr(self, "last", i) or i)
    return list(Loader(dataset, 4, collate_fn=dataset.collate))


@script
def a_copy_of_the_loader(Loader):
    loader = Loader(Table(), 4, shuffle=True)
    twin = copy.deepcopy(loader)
    twin.dataset.x += 100
    return list(loader), list(twin)
