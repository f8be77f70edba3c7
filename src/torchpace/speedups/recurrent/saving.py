from torchpace.speedups.recurrent.cells import Cell


def saving_us(cell: Cell, sizes: list[int], hidden: int, is_packed: bool, trains: bool) -> float:
    return 100 * len(sizes) - 200
