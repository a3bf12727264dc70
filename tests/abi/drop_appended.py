"""usage: drop_appended.py BASELINE CURRENT

Prints CURRENT without the fields that were appended to structs that carry their size. The
suppression that abidiff has for this would also hide changes to the fields before them.
"""

import sys
from xml.etree import ElementTree


def sized_structs(corpus):
    for struct in corpus.iter("class-decl"):
        first = struct.find("data-member/var-decl")
        if first is not None and first.get("name") == "struct_size":
            yield struct


baseline, current = (ElementTree.parse(path) for path in sys.argv[1:])
old_bits = {s.get("name"): int(s.get("size-in-bits")) for s in sized_structs(baseline)}
for struct in sized_structs(current):
    bits = old_bits.get(struct.get("name"))
    if bits is not None and bits < int(struct.get("size-in-bits")):
        struct.set("size-in-bits", str(bits))
        for member in struct.findall("data-member"):
            if int(member.get("layout-offset-in-bits")) >= bits:
                struct.remove(member)
current.write(sys.stdout, encoding="unicode")
