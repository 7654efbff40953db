"""A training loop on a plain allocator, with a segment for each tensor, and its snapshot."""

import pickle

MIB = 2**20
TORCH = "/venv/site-packages/torch"


def stack(line, *inner):
    frames = [{"filename": f"{TORCH}/{file}", "line": 1, "name": name} for file, name in inner]
    native = {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"}
    return [native, *frames, {"filename": "/app/train.py", "line": line, "name": "main"}]


WEIGHTS = stack(10, ("nn/modules/module.py", "convert"), ("nn/modules/module.py", "_apply"))
FORWARD = stack(20, ("nn/modules/linear.py", "forward"))
BACKWARD = []
OPTIMIZER = stack(40, ("optim/adam.py", "step"))
KEPT = stack(50)


class Allocator:
    def __init__(self):
        self.events, self.marks, self.live, self.idle, self.top = [], [], {}, {}, 2**40

    def note(self, action, size, frames=(), **more):
        event = {"action": action, "size": size, "frames": frames, "time_us": 2 * len(self.events)}
        self.events.append(event | more)

    def alloc(self, size, frames):
        if not self.idle.get(size):
            self.top += size
            self.idle[size] = [self.top - size]
            self.note("segment_alloc", size, frames, addr=self.top - size)
        address = self.idle[size].pop()
        self.live[address] = size, frames
        self.note("alloc", size, frames, addr=address)
        return address

    def free(self, *addresses):
        for address in addresses:
            size, frames = self.live.pop(address)
            self.idle[size].append(address)
            self.note("free_requested", size, frames, addr=address)
            self.note("free_completed", size, frames, addr=address)

    def release(self, frames):
        for size, addresses in self.idle.items():
            while addresses:
                self.note("segment_free", size, frames, addr=addresses.pop())

    def mark(self, stage):
        name = "Optimizer.step#Adam.step"
        self.marks.append({"name": name, "stage": stage, "time_us": 2 * len(self.events) - 1})

    def snapshot(self, *, last=None, marks=True):
        blocks = [
            (at, size, "active_allocated", frames) for at, (size, frames) in self.live.items()
        ]
        blocks += [(at, size, "inactive", []) for size, idle in self.idle.items() for at in idle]
        segments = [
            {
                "device": 0,
                "address": at,
                "total_size": size,
                "segment_type": "large",
                "blocks": [
                    {"size": size, "requested_size": size, "state": state, "frames": frames}
                ],
            }
            for at, size, state, frames in blocks
        ]
        events = self.events[-last:] if last else self.events
        return {
            "segments": segments,
            "device_traces": [events],
            "external_annotations": self.marks * marks,
        }

    def write(self, path, **options):
        path.write_bytes(pickle.dumps(self.snapshot(**options)))
        return path


def train(steps, after_step=lambda memory, step: None, layers=4):
    """Each layer has 8 MiB of weights and of gradients, 16 of optimizer state and 3 of output."""
    memory = Allocator()
    for _ in range(layers):
        memory.alloc(8 * MIB, WEIGHTS)
    for step in range(steps):
        outputs = [memory.alloc(3 * MIB, FORWARD) for _ in range(layers)]
        gradients = []
        for output in reversed(outputs):
            passing = memory.alloc(MIB, BACKWARD)
            gradients.append(memory.alloc(8 * MIB, BACKWARD))
            memory.free(output, passing)
        memory.mark("START")
        for _ in range(layers * (step == 0)):
            memory.alloc(16 * MIB, OPTIMIZER)
        memory.free(memory.alloc(5 * MIB, OPTIMIZER))
        memory.mark("END")
        memory.free(*gradients)
        after_step(memory, step)
    return memory


def leaking(memory, step):
    memory.alloc(2 * MIB, KEPT)
