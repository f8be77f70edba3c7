import io
import pickle
import zipfile
from collections import OrderedDict
from fractions import Fraction

import pytest
import torch

MANY = [(torch.full((2,), float(index)), index) for index in range(1000)]


def saved(*extras):
    file = io.BytesIO()
    torch.save([*extras, MANY], file)
    return file.getvalue()


def load(contents, **options):
    return torch.load(io.BytesIO(contents), **options)


@pytest.mark.parametrize("options", [{}, {"weights_only": False, "map_location": "cpu"}])
def test_a_file_loads_as_it_would_have(sped_up, options):
    whole = torch.arange(24).view(2, 3, 4)
    contents = saved(
        whole,
        whole[1, :, ::2].T,
        whole,
        {"é": None, 3: [1.5, True, -70_000, ()], "d": OrderedDict(a=torch.zeros(0, 3))},
        torch.ones(2, requires_grad=True),
        [torch.ones((), dtype=dtype) for dtype in (torch.bfloat16, torch.bool, torch.uint8)],
    )
    stock = load(contents, **options)
    with sped_up("tensor-loading") as ledger:
        ours = load(contents, **options)
    assert ledger.details("applied")
    assert repr(ours) == repr(stock) and ours[1].stride() == stock[1].stride()
    assert ours[0] is ours[2] and ours[1].data_ptr() == ours[0][1].data_ptr()
    assert ours[-1][7][0].untyped_storage().nbytes() == 8


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize(
    "extra",
    [torch.nn.Parameter(torch.ones(1)), torch.ones(1).untyped_storage(), torch.ones(1).cfloat()]
    + [torch.nn.Linear(1, 1).state_dict(), "x" * 300, 2**70],
    ids=lambda extra: type(extra).__name__,
)
def test_other_content_is_left_to_torch(sped_up, extra):
    contents = saved(extra)
    stock = load(contents)[0]
    with sped_up("tensor-loading") as ledger:
        assert repr(load(contents)[0]) == repr(stock)
    assert not ledger.details("applied")


def with_index(contents, change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, change(data) if name.endswith("data.pkl") else data)
    return file.getvalue()


@pytest.mark.from_torch("2.10")
def test_what_weights_only_refuses_is_still_refused(sped_up):
    def set_item_of_tensor(index):
        end_of_tensor = index.index(b"tq", index.index(b"OrderedDict")) + 6
        return index[:end_of_tensor] + b"K\0K\1" + pickle.SETITEM + index[end_of_tensor:]

    for contents in saved(Fraction(1, 2)), with_index(saved(), set_item_of_tensor):
        with sped_up("tensor-loading"), pytest.raises(pickle.UnpicklingError):
            load(contents)


def test_a_damaged_file_gets_torchs_own_error(sped_up):
    contents = with_index(saved(), lambda index: index.replace(b"K\2\x85", b"K\7\x85"))
    with pytest.raises(RuntimeError) as stock:
        load(contents)
    with sped_up("tensor-loading"), pytest.raises(RuntimeError) as ours:
        load(contents)
    assert str(ours.value) == str(stock.value)
