import graphlib

import grimp


def test_no_module_imports_itself_in_a_circle():
    """Imports inside functions and for the type checker count too."""
    graph = grimp.build_graph("bert_jax", cache_dir=None)
    modules = graph.modules
    assert len(modules) > 100
    graphlib.TopologicalSorter({x: graph.find_modules_directly_imported_by(x) for x in modules}).prepare()
