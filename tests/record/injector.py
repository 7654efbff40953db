"""Break the probe's functions one at a time under a real training: `injector.py STRIDE`.

Each fails in a forked child of its own, from its first call or its second. Every line of the output
is a loss, unless a child ends with another code than the script's.
"""

import gc
import inspect
import io
import multiprocessing
import os
import sys
import time

import torch
import torch._dynamo

from stallmap.record.folder import Options
from stallmap.record.probe.session import Session

OUTERMOST = {
    "Session.attach",
    "Session._at_exit",
    "Session.finish",
    "_Termination._watch",
    "_after_fork",
}
"""They are the guards: each is one `try` around functions that are broken here."""


def train():
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu")
    rows = [{"x": torch.randn(4), "attention_mask": torch.ones(4)} for _ in range(10)]
    for step, batch in enumerate(torch.utils.data.DataLoader(rows)):
        with torch.autocast("cpu"):
            loss = model(batch["x"]).square().sum()
        scaler.scale(loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer), scaler.update()
        if step == 2:
            model.eval(), torch.save(loss, io.BytesIO()), gc.collect(1), model.train()
            time.sleep(0.01)
    return loss.item()


def functions():
    for name, module in sorted(sys.modules.items()):
        if name.startswith("stallmap.record.probe."):
            classes = [own for own in vars(module).values() if inspect.isclass(own)]
            for owner in (module, *(own for own in classes if own.__module__ == name)):
                for key, value in vars(owner).items():
                    ours = inspect.isfunction(value) and ".probe." in value.__module__
                    if ours and value.__qualname__ not in OUTERMOST:
                        yield owner, key, value


def recorded(number, breaks):
    os.mkdir(folder := str(number))
    options = {
        "warmup": 2,
        "steps": 2,
        "stacks": False,
        "shapes": False,
        "memory": False,
        "stall_after": None,
    }
    session = Session(Options(**options, overwrite=False).plan(folder, folder))
    breaks()
    session.attach()
    os.write(1, f"{train()}\n".encode())
    sys.exit(3)


def failing(owner, key, function, after, calls):
    def fail(*arguments, **options):
        calls.value += 1
        if calls.value > after:
            raise RuntimeError("injected")
        return function(*arguments, **options)

    return lambda: setattr(owner, key, fail)


def run(number, breaks):
    child = fork.Process(target=recorded, args=(number, breaks))
    child.start()
    child.join(60)
    return child.exitcode


torch.set_num_threads(1)
fork = multiprocessing.get_context("fork")
print(train(), flush=True)
gc.freeze()
points = list(functions())
counts = [fork.RawValue("i", 0) for _ in points]
run(
    "count", lambda: [failing(*point, 10**9, n)() for point, n in zip(points, counts, strict=False)]
)
cases = [
    (point, after)
    for point, n in zip(points, counts, strict=False)
    for after in (0, 1)
    if n.value > after
]
for number, (point, after) in list(enumerate(cases))[:: int(sys.argv[1])]:
    if (code := run(number, failing(*point, after, fork.RawValue("i", 0)))) != 3:
        print(point[:2], after, "ended with", code, flush=True)
