"""What the compilers of OCaml, D and Ada call their functions. test_demangle.c has more forms."""

import shutil
from pathlib import Path

import pytest
from naming import SOURCES, code, name, run

pytestmark = pytest.mark.usefixtures("in_scratch_directory")


def shown(binary, pattern, field="plain"):
    return {place[field] for places in name(binary, code(binary, pattern)) for place in places}


def test_ocaml():
    run("ocamlopt -g -o app", shutil.copy(SOURCES / "shop.ml", "."))
    stems = {each.rsplit("_", 1)[0] for each in shown("app", r"caml(Shop|Stdlib__List.+fold_left)")}
    assert {"Shop.spin'", "Shop.+!", "Stdlib.List.fold_left"} <= stems


@pytest.mark.parametrize("flags", ["", "-g"])
def test_d(flags):
    run(f"gdc -O1 {flags} -o app", SOURCES / "shop.d")
    assert shown("app", "_D(4shop|main)") == {"D main", "shop.price", "shop.Cart!(long).Cart.total"}


@pytest.mark.parametrize("flags", ["", "-g"])
def test_ada_beside_c_that_looks_like_it(flags):
    Path("poll.c").write_text("void uv__poll(void) {}")
    run(f"gcc {flags} -c poll.c")
    run(f"gnatmake -q -O1 {flags}", SOURCES / "shop.adb", "-largs", "poll.o")
    expected = {"shop", "shop.add", "shop.add#2", "uv__poll"} | ({"shop.count"} if flags else set())
    assert shown("shop", "_ada_|shop__|uv__", "signature") == expected
