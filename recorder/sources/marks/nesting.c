#include "recorder/sources/marks/nesting.h"

struct thread_spans *nesting_borrow(struct nesting *nesting, const struct mark_catalog *catalog,
				    const struct mark_block *block)
{
	struct thread_spans *spans =
		map_get_pointer(&nesting->threads, block->tid, block->pid_namespace);

	if (!spans) {
		spans = calloc(1, sizeof(*spans));
		if (!spans ||
		    !map_put_pointer(&nesting->threads, block->tid, block->pid_namespace, spans)) {
			free(spans);
			return NULL;
		}
	}
	return vec_extend(spans, catalog->spans.len + 1) ? spans : NULL;
}

static void spans_free(struct thread_spans *spans)
{
	vec_free(spans);
	free(spans);
}

void nesting_return(struct nesting *nesting, const struct mark_block *block)
{
	struct thread_spans *spans =
		map_get_pointer(&nesting->threads, block->tid, block->pid_namespace);

	vec_each (name, spans)
		if (name->depth || name->has_doubts)
			return;
	map_remove(&nesting->threads, block->tid, block->pid_namespace);
	spans_free(spans);
}

void nesting_free(struct nesting *nesting)
{
	map_each (entry, &nesting->threads)
		spans_free(entry->value.pointer);
	map_free(&nesting->threads);
}

/* A span none of whose hits can be among the missing is still sound. */
void nesting_break(struct thread_spans *spans, const struct mark_catalog *catalog,
		   bool has_triggers)
{
	vec_each (marker, &catalog->markers) {
		bool is_switched = has_triggers && !(marker->actions & (MARK_STARTS | MARK_STOPS));

		if (marker_is_span(marker) && (is_switched || catalog_lost(catalog, marker)))
			span_nesting_break(&spans->at[marker->span]);
	}
}
