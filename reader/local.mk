libreader_a_SOURCES = \
	reader/profile/activity.c reader/profile/activity.h \
	reader/profile/aggregate.c reader/profile/aggregate.h \
	reader/profile/allocators.c reader/profile/allocators.h \
	reader/profile/binaries.c reader/profile/binaries.h \
	reader/profile/blocked.c reader/profile/blocked.h \
	reader/profile/call_tree.c reader/profile/call_tree.h \
	reader/profile/causes.c reader/profile/causes.h \
	reader/profile/chains.c reader/profile/chains.h \
	reader/profile/critical_path.c reader/profile/critical_path.h \
	reader/profile/command_text.c reader/profile/command_text.h \
	reader/profile/chosen_spans.c reader/profile/chosen_spans.h \
	reader/profile/estimates.c reader/profile/estimates.h \
	reader/profile/functions.c reader/profile/functions.h \
	reader/profile/gaps.c reader/profile/gaps.h \
	reader/profile/heap.c reader/profile/heap.h \
	reader/profile/heap_state.h reader/profile/heap_summary.c \
	reader/profile/inspector.c reader/profile/inspector.h \
	reader/profile/interner.c reader/profile/interner.h \
	reader/profile/keys.c reader/profile/keys.h \
	reader/profile/latency.c reader/profile/latency.h \
	reader/profile/libraries.c reader/profile/libraries.h \
	reader/profile/lock_names.c reader/profile/lock_names.h \
	reader/profile/naming.c reader/profile/naming.h \
	reader/profile/parallel_load.c reader/profile/parallel_load.h \
	reader/profile/neighbours.c reader/profile/neighbours.h \
	reader/profile/peak.c reader/profile/peak.h \
	reader/profile/plumbing.c reader/profile/plumbing.h \
	reader/profile/processes.c reader/profile/processes.h \
	reader/profile/profile.c reader/profile/profile.h \
	reader/profile/replay.c reader/profile/replay.h \
	reader/profile/resident.c reader/profile/resident.h \
	reader/profile/roles.c reader/profile/roles.h \
	reader/profile/samplers.c reader/profile/samplers.h \
	reader/profile/sharing.c reader/profile/sharing.h \
	reader/profile/source_file.c reader/profile/source_file.h \
	reader/profile/span_search.c \
	reader/profile/spans.c reader/profile/spans.h \
	reader/profile/summary.c reader/profile/summary.h \
	reader/profile/wait_index.c reader/profile/wait_index.h \
	reader/profile/vdso.c reader/profile/vdso.h \
	reader/profile/wakeups.c reader/profile/wakeups.h \
	reader/trace/damage.c reader/trace/damage.h \
	reader/trace/filter.c reader/trace/filter.h \
	reader/trace/input.c reader/trace/input.h \
	reader/trace/regions.c reader/trace/regions.h \
	reader/trace/rewrite.c reader/trace/rewrite.h \
	reader/trace/runs.c reader/trace/runs.h \
	reader/trace/trace.c reader/trace/trace.h \
	reader/trace/wall.c reader/trace/wall.h \
	reader/trace/bundle/manifest.c reader/trace/bundle/manifest.h \
	reader/trace/bundle/pack.c reader/trace/bundle/pack.h \
	reader/trace/bundle/tar.c reader/trace/bundle/tar.h \
	reader/trace/bundle/unpack.c reader/trace/bundle/unpack.h \
	reader/trace/marks/fields.c reader/trace/marks/fields.h \
	reader/trace/marks/pairs.c reader/trace/marks/pairs.h \
	reader/trace/marks/print_check.c reader/trace/marks/print_check.h \
	reader/trace/marks/render.c reader/trace/marks/render.h \
	reader/trace/marks/tracepoint.c reader/trace/marks/tracepoint.h \
	reader/trace/merge/copy.c \
	reader/trace/merge/definitions.c \
	reader/trace/merge/marks.c reader/trace/merge/marks.h \
	reader/trace/merge/merge.c reader/trace/merge/merge.h \
	reader/trace/merge/origins.c \
	reader/trace/merge/plan.c reader/trace/merge/plan.h \
	reader/views/notices.c reader/views/notices.h \
	reader/views/screen.c reader/views/screen.h \
	reader/views/annotate/annotate.c reader/views/annotate/annotate.h \
	reader/views/annotate/annotation.c reader/views/annotate/annotation.h \
	reader/views/annotate/code.c reader/views/annotate/code.h \
	reader/views/annotate/json.c \
	reader/views/annotate/layout.c reader/views/annotate/layout.h \
	reader/views/annotate/objdump.c reader/views/annotate/objdump.h \
	reader/views/annotate/page.c reader/views/annotate/page.h \
	reader/views/annotate/python.c reader/views/annotate/python.h \
	reader/views/archive/archive.c reader/views/archive/archive.h \
	reader/views/archive/contents.c reader/views/archive/contents.h \
	reader/views/archive/embed.c \
	reader/views/check/check.c reader/views/check/check.h \
	reader/views/diff/advice.c \
	reader/views/diff/comparison.c reader/views/diff/comparison.h \
	reader/views/diff/diff.c reader/views/diff/diff.h \
	reader/views/diff/dso_pairs.c reader/views/diff/dso_pairs.h \
	reader/views/diff/formats.c \
	reader/views/diff/heap_inputs.c \
	reader/views/diff/heap_stats.c reader/views/diff/heap_stats.h \
	reader/views/diff/html.c \
	reader/views/diff/inputs.c reader/views/diff/inputs.h \
	reader/views/diff/markers.c \
	reader/views/diff/pairing.c reader/views/diff/pairing.h \
	reader/views/diff/paths.c \
	reader/views/diff/span_inputs.c \
	reader/views/diff/span_stats.c reader/views/diff/span_stats.h \
	reader/views/diff/stats.c reader/views/diff/stats.h \
	reader/views/diff/student.c reader/views/diff/student.h \
	reader/views/diff/text.c \
	reader/views/diff/unseen.c \
	reader/views/export/chrome.c \
	reader/views/export/export.c reader/views/export/export.h \
	reader/views/export/heap_curves.c reader/views/export/heap_curves.h \
	reader/views/export/html.c \
	reader/views/export/html_processes.c reader/views/export/html_processes.h \
	reader/views/export/html_stacks.c reader/views/export/html_stacks.h \
	reader/views/export/html_tracks.c reader/views/export/html_tracks.h \
	reader/views/export/pprof.c \
	reader/views/export/speedscope.c \
	reader/views/export/svg.c \
	reader/views/info/cache.c reader/views/info/cache.h \
	reader/views/info/info.c reader/views/info/info.h \
	reader/views/info/markers.c reader/views/info/markers.h \
	reader/views/report/commands.c \
	reader/views/report/formats.c \
	reader/views/report/markers.c \
	reader/views/report/report.c reader/views/report/report.h \
	reader/views/report/spans.c reader/views/report/spans.h \
	reader/views/report/text.c \
	reader/views/report/timeline.c \
	reader/views/report/view.h \
	reader/views/report/waits.c \
	reader/views/script/script.c reader/views/script/script.h \
	reader/views/top/feed.c reader/views/top/feed.h \
	reader/views/top/table.c reader/views/top/table.h \
	reader/views/top/totals.c reader/views/top/totals.h \
	reader/views/web/assets.h \
	reader/views/web/page.c reader/views/web/page.h

nodist_libreader_a_SOURCES = reader/views/web/assets.c

# They become one script, in this order.
PAGE_JS = \
	reader/views/web/static/data.js \
	reader/views/web/static/common.js \
	reader/views/web/static/flame.js \
	reader/views/web/static/table.js \
	reader/views/web/static/samples.js \
	reader/views/web/static/heap.js \
	reader/views/web/static/lanes.js \
	reader/views/web/static/processes.js \
	reader/views/web/static/timeline.js \
	reader/views/web/static/profile.js \
	reader/views/web/static/diff.js \
	reader/views/web/static/main.js
PAGE_FILES = reader/views/web/static/page.html reader/views/web/static/page.css $(PAGE_JS)
EXTRA_DIST += reader/views/web/embed reader/views/web/static
MOSTLYCLEANFILES = reader/views/web/assets.c

reader/views/web/assets.c: reader/views/web/embed $(PAGE_FILES)
	$(AM_V_GEN)$(MKDIR_P) reader/views/web && \
		(cd '$(top_srcdir)' && $(SHELL) reader/views/web/embed $(PAGE_FILES)) >$@.new && \
		mv $@.new $@
