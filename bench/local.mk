EXTRA_DIST += bench/inputs bench/run.py bench/common.py bench/versus_perf.py bench/diff_rates.py \
	bench/fallback.py bench/markers.py bench/pictures.py bench/probe_cache.py bench/reading.py \
	bench/recording.py bench/diff_single.py bench/diff_heap.py bench/accuracy.py bench/python_peers.py \
	bench/builds.py bench/heap.py bench/suites.py bench/programs.py bench/stacks.py bench/waits.py \
	bench/diff_spans.py

# To run a part: make bench BENCH=perf
.PHONY: bench
bench: all
	$(MAKE) $(AM_MAKEFLAGS) tests/tools/generate_trace
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) '$(abs_top_srcdir)/bench/run.py' \
		--trtool '$(abs_top_builddir)/trtool' $(BENCH)
