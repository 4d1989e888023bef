import gc

from extender.server import heap


def test_loading_holds_off_full_collections_and_then_lets_them_run_again(request):
    request.addfinalizer(gc.unfreeze)
    thresholds, (young, _, full) = gc.get_threshold(), gc.get_stats()
    with heap.loading():
        loaded = [[] for _ in range(1_000_000)]
    assert gc.get_stats()[0]["collections"] > young["collections"]
    assert gc.get_stats()[2]["collections"] == full["collections"]
    assert gc.get_freeze_count() > len(loaded)
    assert gc.get_threshold() == thresholds


def test_full_collections_wait_for_the_last_large_request_but_not_for_ever(monkeypatch):
    def full():
        return gc.get_stats()[2]["collections"]

    thresholds = gc.get_threshold()
    with heap.passing():
        before = full()
        with heap.passing():
            pass
        assert len([[] for _ in range(1_000_000)]) and full() == before
        monkeypatch.setattr(heap, "_LONGEST_DELAY_SECONDS", -1)
        with heap.passing():
            assert full() == before + 1
    assert gc.get_threshold() == thresholds
