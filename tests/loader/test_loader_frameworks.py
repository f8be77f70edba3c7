"""Under the real DistributedSampler, Lightning and accelerate, which rebuild loaders."""

import json

import torch
from torch.utils import data

import torchpace
from tests.loader import toys


def test_distributed_sampler_gives_torchs_shards():
    dataset = toys.Calls(int, 21)
    for rank in range(2):
        sampler = data.DistributedSampler(dataset, 2, rank)
        loader = torchpace.DataLoader(dataset, 4, sampler=sampler, num_workers=2)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            assert torch.cat(list(loader)).tolist() == list(sampler)


TWO_RANKS = """
    import json, os, socket, lightning, torch, accelerate, torchpace

    class Numbers(torch.utils.data.Dataset):
        def __len__(self):
            return 16
        def __getitem__(self, index):
            return torch.tensor([float(index)]), os.getpid()

    def loader():
        options = dict(num_workers=1, persistent_workers=True, batch_transform=lambda x: x + 100)
        return torchpace.DataLoader(Numbers(), 2, **options)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []
        def training_step(self, batch):
            self.seen.append(batch)
            return self.layer(batch[0]).sum()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)
        train_dataloader = staticmethod(loader)

    def summary(batches):
        numbers, pids = (torch.cat(field).flatten().tolist() for field in zip(*batches))
        return numbers, len(set(pids) - {os.getpid()})

    def fit(*given):
        model = Model()
        lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, barebones=True
        ).fit(model, *given)
        return summary(model.seen)

    def rank_main(rank, port):
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2",
            GROUP_RANK="0", TORCHELASTIC_RUN_ID="test", MASTER_ADDR="127.0.0.1", MASTER_PORT=port,
        )
        seen = {"lightning": fit(loader()), "lightning hook": fit()}
        prepared = accelerate.Accelerator(cpu=True).prepare(loader())
        seen["accelerate"] = summary([*prepared, *prepared])
        with open(f"{rank}.json", "w") as file:
            json.dump(seen, file)

    if __name__ == "__main__":
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        method = "fork" if hasattr(os, "fork") else "spawn"
        torch.multiprocessing.start_processes(rank_main, (port,), 2, start_method=method)
"""


def test_lightning_and_accelerate_shard_it_and_keep_its_settings(script, python, tmp_path):
    python(script(TWO_RANKS))
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for framework in ("lightning", "lightning hook", "accelerate"):
        (first, first_workers), (second, second_workers) = (rank[framework] for rank in ranks)
        for epoch in (slice(0, 8), slice(8, 16)):
            assert sorted(first[epoch] + second[epoch]) == list(range(100, 116)), framework
        assert first_workers == second_workers == 1, framework
