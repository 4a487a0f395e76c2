"""A program's bugs by brute force: a graph of what happens before what, and sets of bytes.

It is given the steps and where the allocator put each tensor, and nothing that npusan saw.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

from .steps import ITEM_BYTES

HOST = "host"


@dataclass(frozen=True)
class Access:
    #: The index of its step, which is also its node.
    step: int
    stream: int | str
    tensor: int
    writes: bool
    addresses: frozenset


class Oracle:
    def __init__(self, steps, placements):
        self.accesses = []
        #: By step: the steps directly before it.
        self.after = defaultdict(set)
        #: Each is the step, its tensor, its owner, and the streams that need not be awaited.
        self.frees = []
        #: The steps that the host waits in, and each stream's steps that launch work.
        self.on_host, self.works = set(), defaultdict(list)
        self.last = last = {}
        events, exempt = {}, {}

        def extend(stream, node, *others):
            earlier = {last.get(stream), last.get(HOST), *others}
            self.after[node] |= earlier - {None}
            last[stream] = node
            if stream == HOST:
                self.on_host.add(node)

        owners = {step.tensor: step.stream for step in steps if step.action == "allocate"}
        for node, step in enumerate(steps):
            match step.action:
                case "allocate":
                    exempt[step.tensor] = {step.stream, HOST}
                    extend(step.stream, node)
                    if step.writes:
                        self.works[step.stream].append(node)
                case "work":
                    extend(step.stream, node)
                    self.works[step.stream].append(node)
                case "record":
                    extend(step.stream, node)
                    events[step.other] = node
                case "wait_event":
                    extend(step.stream, node, events.get(step.other))
                case "wait_stream":
                    extend(step.stream, node, last.get(step.other))
                case "sync_event":
                    extend(HOST, node, events.get(step.other))
                case "sync_stream" | "download":
                    extend(HOST, node, last.get(step.stream))
                case "sync_device":
                    extend(HOST, node, *last.values())
                case "record_stream":
                    exempt[step.tensor].add(step.stream)
                case "free":
                    extend(owners[step.tensor], node)
                    self.frees.append((node, step.tensor, owners[step.tensor], exempt[step.tensor]))
                case action:
                    # Work completes only at syncs, so a query has nothing new to tell.
                    assert action == "query"
            stream = HOST if step.action == "download" else step.stream
            for view in step.reads + step.writes:
                starts = [placements[view.tensor] + item * ITEM_BYTES for item in view.items]
                addresses = frozenset(at + byte for at in starts for byte in range(ITEM_BYTES))
                writes = view in step.writes
                self.accesses.append(Access(node, stream, view.tensor, writes, addresses))

    def precedes(self, earlier, later, avoiding=frozenset()):
        seen, frontier = set(avoiding), {later}
        while frontier:
            frontier = {before for node in frontier for before in self.after[node]} - seen
            seen |= frontier
        return earlier in seen

    def conflicts(self):
        """Every unordered pair of steps that share a byte which one writes, with its kind."""
        return {
            ("data_race" if one.tensor == other.tensor else "use_after_free", one.step, other.step)
            for one, other in combinations(self.accesses, 2)
            if one.step != other.step
            and (one.writes or other.writes)
            and not one.addresses.isdisjoint(other.addresses)
            and not self.precedes(one.step, other.step)
        }

    def unrecorded(self):
        """Each stream's last use of a freed tensor, if it is not recorded, not over at the free,
        and not awaited by the owner before its next work."""
        for free, tensor, owner, exempt in self.frees:
            uses = {use.stream: use for use in self.accesses if use.tensor == tensor}
            judged = next((work for work in self.works[owner] if work > free), self.last[owner])
            for stream, use in uses.items():
                awaited = self.precedes(use.step, judged, avoiding=self.on_host)
                if stream not in exempt and not self.precedes(use.step, free) and not awaited:
                    yield use

    def disagreements(self, findings):
        """`findings` has (kind, step, step) for a conflict and (kind, step) for a missing record.

        One wait can cure many conflicts, and npusan need not list them all. But all that it lists
        must be real, and nothing may be left once they are cured.
        """
        unrecorded, conflicts = list(self.unrecorded()), self.conflicts()
        missing = {("missing_record_stream", use.step) for use in unrecorded}
        wrong = [("invented", *it) for it in findings - conflicts - missing]
        wrong += [("missed", *it) for it in missing - findings]
        for _, earlier, later in findings & conflicts:
            self.after[later].add(earlier)
        # With record_stream, the memory would have gone to no other tensor until the use was over.
        for use in unrecorded:
            own = [old.addresses for old in self.accesses if old.tensor == use.tensor]
            memory = frozenset().union(*own)
            for new in self.accesses:
                is_reuse = new.tensor != use.tensor and not memory.isdisjoint(new.addresses)
                if is_reuse and new.step > use.step:
                    self.after[new.step].add(use.step)
        return wrong + [("missed", *it) for it in self.conflicts()]
