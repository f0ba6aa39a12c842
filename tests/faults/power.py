"""What a disk may hold after a power cut, from a trace of a command's system calls.

A write or truncation is safe once its file has been synced, and a new, renamed or removed name once its folder has.
Any other may be lost, whatever came before or after it, and a write may also survive only in some of its sectors.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

SECTOR = 512
CALLS = "openat,open,close,lseek,write,pwrite64,ftruncate,fsync,fdatasync,mkdir,rmdir,unlink,unlinkat"
CALLS += ",rename,renameat,renameat2,link,linkat,copy_file_range"
CALL = re.compile(r"(\w+)\((.*)\) += (\d+)(?:<(.*)>)?")
# Every string and path is in hex escapes, so none has a comma or a bracket.
TRACER = ["strace", "-f", "-qq", "-y", "-xx", "-s", "100000000", "--seccomp-bpf", "-e", f"trace={CALLS}", "-o"]


@dataclass(eq=False)
class Node:
    """A file or folder, with the bytes or the names that it had before the command."""

    content: bytes | dict

    @classmethod
    def of(cls, path):
        return cls({it.name: cls.of(it) for it in path.iterdir()} if path.is_dir() else path.read_bytes())


@dataclass
class Step:
    """`data` is the bytes of a write or of output, or for `name` a list of a folder, a name and its node."""

    kind: str
    path: Path
    node: Node | None = None
    offset: int = 0
    data: bytes | list = field(default_factory=list)


def unescaped(text):
    return bytes.fromhex(re.search(r"(?:\\x\w\w)*(?=[\">]|$)", text.split("<")[-1].lstrip('"'))[0].replace("\\x", ""))


def calls_in(log):
    """The calls that succeeded, in the order in which they ended."""
    begun = {}
    for line in log.read_text().splitlines():
        thread, text = line.split(maxsplit=1)
        if text.endswith("<unfinished ...>"):
            begun[thread] = text.removesuffix(" <unfinished ...>")
            continue
        if text.startswith("<..."):
            text = begun.pop(thread) + text.split("resumed>", 1)[1]
        if call := CALL.match(text):
            yield call[1], call[2].split(", "), int(call[3]), call[4]


class Trace:
    """The changes that a command made under `home`, which was its working folder and a copy of `template`."""

    def __init__(self, template, home, log):
        self.root, self.home, self.steps = Node.of(template), home, []
        self.names, self.open = {}, {}
        for name, arguments, result, opened in calls_in(log):
            self.follow(name, arguments, result, opened)

    def names_in(self, folder):
        return self.names.setdefault(folder, dict(folder.content))

    def find(self, path):
        node = self.root if path.is_relative_to(self.home) else None
        for name in path.relative_to(self.home).parts if node else ():
            node = node and self.names_in(node).get(name)
        return node

    def rename(self, *changes):
        """Gives each path a node or none, all at once. Syncing the last one's folder makes that safe."""
        changes = [(self.find(path.parent), path, node) for path, node in changes if self.find(path.parent)]
        for folder, path, node in changes:
            self.names_in(folder)[path.name] = node
        if changes:
            data = [(folder, path.name, node) for folder, path, node in changes]
            self.steps.append(Step("name", changes[-1][1], changes[-1][0], data=data))

    def paths_in(self, arguments):
        base = self.home
        for argument in arguments:
            if argument.startswith('"'):
                yield base / unescaped(argument).decode()
            elif "<" in argument:
                base = Path(unescaped(argument).decode())

    def follow(self, call, arguments, result, opened):
        if call.startswith("open"):
            path, flags = Path(unescaped(opened).decode()), ", ".join(arguments)
            if "O_CREAT" in flags and not self.find(path):
                self.rename((path, Node(b"")))
            self.open[str(result)] = Step("open", path, self.find(path))
            if "O_TRUNC" in flags and self.find(path):
                self.steps.append(Step("cut", path, self.find(path)))
        elif call.startswith(("mkdir", "rmdir", "unlink", "rename", "link")):
            *source, target = self.paths_in(arguments)
            node = self.find(source[0]) if source else Node({}) if call == "mkdir" else None
            self.rename(*([(source[0], None)] if call.startswith("rename") else []), (target, node))
        elif call == "copy_file_range":
            source = self.open[arguments[0].split("<")[0]]
            data = self.contents(self.steps)(source.node)[source.offset :][:result]
            source.offset += result
            self.use("write", arguments[2:], result, bytes(data))
        else:
            self.use(call, arguments, result, unescaped(arguments[1])[:result] if "write" in call else b"")

    def use(self, call, arguments, result, data):
        descriptor = arguments[0].split("<")[0]
        file = self.open.get(descriptor)
        if descriptor == "1" and call == "write":
            self.steps.append(Step("output", Path("stdout"), data=data))
        elif call == "close":
            self.open.pop(descriptor, None)
        elif not file or not file.node:
            pass
        elif call == "lseek":
            file.offset = result
        elif call == "write":
            self.steps.append(Step("write", file.path, file.node, file.offset, data))
            file.offset += result
        elif call in ("pwrite64", "ftruncate"):
            self.steps.append(Step("write" if data else "cut", file.path, file.node, int(arguments[-1]), data))
        else:
            self.steps.append(Step("sync", file.path, file.node))

    def after_cut(self, point, chance, lost_syncs=None):
        """The steps that have reached the disk if the power fails before this one. `lost_syncs` is a name's ending."""
        shares = {
            "name": chance.choice([0, 0.5, 1]),
            "cut": chance.random(),
            "write": chance.choice([0, 0.1, 0.5, 0.9]),
        }
        synced, kept = set(), []
        for step in reversed(self.steps[:point]):
            if step.kind == "sync" and not (lost_syncs and step.path.name.endswith(lost_syncs)):
                synced.add(step.node)
            elif step.kind == "write" and step.node not in synced and chance.random() < 0.1:
                starts = [0, *range(-step.offset % SECTOR, len(step.data), SECTOR)]
                for start, end in zip(starts, [*starts[1:], len(step.data)], strict=True):
                    if chance.random() < 0.5:
                        kept.append(Step("write", step.path, step.node, step.offset + start, step.data[start:end]))
            elif step.kind in shares and (step.node in synced or chance.random() < shares[step.kind]):
                kept.append(step)
        return kept[::-1]

    def output_before(self, point):
        printed = b"".join(step.data for step in self.steps[:point] if step.kind == "output")
        return printed[: printed.rfind(b"\n") + 1].decode()

    @staticmethod
    def contents(steps):
        """A function that gives each node's bytes or names after these steps."""
        changed = {}

        def content(node):
            if node not in changed:
                changed[node] = dict(node.content) if isinstance(node.content, dict) else bytearray(node.content)
            return changed[node]

        for step in steps:
            if step.kind == "name":
                for folder, name, node in step.data:
                    content(folder)[name] = node
            elif step.kind in ("write", "cut"):
                file = content(step.node)
                file.extend(bytes(max(0, step.offset - len(file))))
                file[step.offset : step.offset + len(step.data) if step.kind == "write" else None] = step.data
        return content

    def build(self, steps, path):
        """Makes a folder as these steps leave it. SQLite's `-shm` is mapped, and rebuilt after a cut."""
        content = self.contents(steps)

        def make(node, path):
            if isinstance(node.content, dict):
                path.mkdir(mode=0o700)
                for name, child in content(node).items():
                    if child and not name.endswith("-shm"):
                        make(child, path / name)
            else:
                path.touch(mode=0o600)
                path.write_bytes(content(node))

        make(self.root, path)
