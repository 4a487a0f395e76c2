"""Writes a program from a seed.

Careless programs race nearly everywhere, which tests little. So each program has a rate at which it
waits before it works and records before it frees, and most rates are high.
"""

import random

from .steps import COLUMNS, Step, View

EVENTS = 3
MAX_TENSORS = 4


def take(grid, rows, columns):
    return [row[columns] for row in grid[rows]]


def spelled(part):
    return f"{part.start}:{part.stop}" + (f":{part.step}" if part.step > 1 else "")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.streams = range(self.random.randint(2, 4))
        self.care = self.random.choice([0.2, 0.5, 0.7, 0.85, 0.95])
        self.steps = []
        #: By live tensor: its rows, and the streams that have used it, its own first.
        self.rows, self.users = {}, {}
        self.made = 0

    def add(self, action, source, stream=None, **facts):
        self.steps.append(Step(action, source, stream, **facts))

    def careful(self):
        return self.random.random() < self.care

    def on(self, stream, expression):
        runner = "in_thread" if self.random.random() < 0.15 else "here"
        return f"{runner}(s{stream}, lambda: {expression})"

    def part(self, count, limit):
        step = self.random.choice([step for step in (1, 1, 2, 3) if (count - 1) * step < limit])
        start = self.random.randrange(limit - (count - 1) * step)
        return slice(start, start + (count - 1) * step + 1, step)

    def view(self, tensor, height, width, may_broadcast=False):
        rows = self.rows[tensor]
        grid = [[row * COLUMNS + column for column in range(COLUMNS)] for row in range(rows)]
        source = f"t{tensor}"
        if width <= rows and self.random.random() < 0.3:
            grid, source = list(zip(*grid, strict=True)), source + ".t()"
        broadcast = may_broadcast and (height > len(grid) or self.random.random() < 0.2)
        down = self.part(1 if broadcast else height, len(grid))
        across = self.part(width, len(grid[0]))
        grid, source = take(grid, down, across), f"{source}[{spelled(down)}, {spelled(across)}]"
        if broadcast:
            grid, source = grid * height, f"{source}.expand({height}, {width})"
        return View(tensor, tuple(item for row in grid for item in row), source)

    def order(self, earlier, later):
        """Any one way to put `later` after all that `earlier` has been given."""
        event = self.random.randrange(EVENTS)
        way = self.random.choices(["stream", "event", "relay", "host"], [5, 4, 2, 1])[0]
        if way == "stream":
            self.wait_stream(later, earlier)
        elif way == "relay":
            between = self.random.choice(self.streams)
            self.wait_stream(between, earlier)
            self.wait_stream(later, between)
        else:
            self.record(earlier, event)
            self.wait_event(later, event) if way == "event" else self.sync_event(event)

    def wait_stream(self, stream, other):
        self.add("wait_stream", f"s{stream}.wait_stream(s{other})", stream, other=other)

    def record(self, stream, event):
        self.add("record", f"e{event}.record(s{stream})", stream, other=event)

    def wait_event(self, stream, event):
        self.add("wait_event", self.on(stream, f"e{event}.wait()"), stream, other=event)

    def sync_event(self, event):
        self.add("sync_event", f"e{event}.synchronize()", other=event)

    def record_stream(self, tensor, stream):
        source = f"{self.view(tensor, 1, 2).source}.record_stream(s{stream})"
        self.add("record_stream", source, stream, tensor=tensor)

    def prepare(self, stream, views):
        for other in sorted({user for view in views for user in self.users[view.tensor]}):
            if other != stream and self.careful():
                self.order(other, stream)
        for view in views:
            self.users[view.tensor].append(stream)

    def allocate(self, stream):
        tensor, rows = self.made, self.random.choice([4, 4, 8, 12])
        if self.rows and self.random.random() < 0.4:
            read = self.view(self.random.choice(list(self.rows)), rows, COLUMNS, True)
            whole = View(tensor, tuple(range(rows * COLUMNS)), "")
            self.prepare(stream, [read])
            value, facts = f"{read.source} + 1", {"reads": (read,), "writes": (whole,)}
        else:
            value, facts = f'torch.empty({rows}, {COLUMNS}, device="npu")', {}
        source = f"t{tensor} = placed({self.on(stream, value)})"
        self.add("allocate", source, stream, tensor=tensor, **facts)
        self.rows[tensor], self.users[tensor] = rows, [stream]
        self.made += 1

    def free(self, stream):
        tensor = self.random.choice(list(self.rows))
        owner = self.users[tensor][0]
        if self.random.random() < 0.4:
            self.work(owner, tensor)
        for user in sorted(set(self.users[tensor]) - {owner}):
            if self.careful():
                recorded = self.random.random() < 0.5
                self.record_stream(tensor, user) if recorded else self.order(user, owner)
        self.add("free", f"del t{tensor}", tensor=tensor)
        del self.rows[tensor], self.users[tensor]
        # The owner's next tensor is likely to get the same memory.
        if self.random.random() < 0.5:
            self.allocate(owner)
            self.work(stream, self.made - 1)

    def work(self, stream, target=None):
        shape = self.random.randint(1, 4), self.random.choice([2, 4, 8, 16, COLUMNS, COLUMNS])
        target = self.random.choice(list(self.rows)) if target is None else target
        sources = self.random.sample(sorted(self.rows.keys() - {target}), len(self.rows) - 1)
        written = self.view(target, *shape)
        reads = [self.view(source, *shape, True) for source in sources[: self.random.randint(0, 2)]]
        forms = [["{}.fill_(2)", "{}.mul_(2)", "{}.zero_()"], ["{}.copy_({})", "{}.add_({})"]]
        form = self.random.choice([*forms, ["torch.mul({1}, {2}, out={0})"]][len(reads)])
        self.prepare(stream, [written, *reads])
        source = self.on(stream, form.format(*(view.source for view in [written, *reads])))
        self.add("work", source, stream, reads=tuple(reads), writes=(written,))

    def download(self, stream):
        read = self.view(self.random.choice(list(self.rows)), 1, 1)
        self.prepare(stream, [read])
        self.add("download", self.on(stream, f"{read.source}.item()"), stream, reads=(read,))

    def stray(self, stream):
        """A call that may or may not order anything."""
        other, event = self.random.choice(self.streams), self.random.randrange(EVENTS)
        self.random.choice(
            [
                lambda: self.wait_stream(stream, other),
                lambda: self.record(stream, event),
                lambda: self.wait_event(stream, event),
                lambda: self.sync_event(event),
                lambda: self.record_stream(self.random.choice(list(self.rows)), stream),
                lambda: self.add("query", f"e{event}.query()"),
                lambda: self.add("sync_stream", f"s{stream}.synchronize()", stream),
            ]
        )()


def generate(seed):
    """The steps of the program with this seed."""
    writer = Writer(seed)
    moves = [writer.allocate, writer.free, writer.work, writer.download, writer.stray]
    for _ in range(writer.random.randint(4, 18)):
        live = len(writer.rows)
        weights = [6 * (live < MAX_TENSORS), 5, 12, 1, 5] if live else [1, 0, 0, 0, 0]
        writer.random.choices(moves, weights)[0](writer.random.choice(writer.streams))
    writer.add("sync_device", "torch.npu.synchronize()")
    return writer.steps
