import threading
import types

import pytest
from support import until

from codedla.stragglers import read_trace

torch = pytest.importorskip("torch", reason="needs the torch extra")

from codedla.torch import record_ddp  # noqa: E402
from codedla.torch.training import recorder  # noqa: E402


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


def test_a_time_holds_a_ranks_work_and_none_of_its_waits(group, tmp_path, monkeypatch):
    spent, path = [], tmp_path / "times" / "rank-0.csv"
    monkeypatch.setattr(recorder, "time", types.SimpleNamespace(perf_counter=lambda: sum(spent)))

    def all_reduce(state, bucket):
        def finish(lines):
            try:
                until(lambda: path.read_text().count("\n") > lines)
                spent.append(1000)
            finally:
                future.set_result(buffer)

        future, buffer = torch.futures.Future(), bucket.buffer()
        threading.Thread(target=finish, args=[path.read_text().count("\n")]).start()
        return future

    def train():
        spent.append(1)  # loading the batch
        model(torch.randn(4, 3)).sum().backward()

    bare = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
    bare[0].register_forward_hook(lambda *_: spent.append(2))
    bare[0].weight.register_hook(lambda _: spent.append(4))
    model = torch.nn.parallel.DistributedDataParallel(bare)
    model.register_comm_hook(None, all_reduce)
    model._sync_buffers = lambda: spent.append(100)
    with pytest.raises(TypeError, match="itself"):
        record_ddp(bare, tmp_path)
    record_ddp(model, path.parent)
    train()
    train()
    with model.no_sync():
        train()
    train()
    with torch.no_grad():
        model.eval()(torch.randn(4, 3))
    spent.append(500)
    model.train()
    train()
    assert read_trace(path).tolist() == [[7], [7], [14], [6]]
