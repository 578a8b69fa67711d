#include "probe/plan/chooser.h"

static bool choose_request(struct chooser *chooser, const struct request *request,
			   uint64_t *answered, struct error *err)
{
	bool is_answered = false;

	chooser->found.len = 0;
	if (request->kind >= REQUEST_KPROBE)
		return choose_kernel_function(chooser, request, err);
	if (request->kind >= REQUEST_UPROBE)
		return choose_functions(chooser, request, err);
	if (!choose_by_name(chooser, request, &is_answered, err))
		return fail_within(err, "%s", request->text);
	if (is_answered && request->rule >= 0)
		*answered |= UINT64_C(1) << request->rule;
	return true;
}

/* Which end of a span the site could be, and the name of that span. */
static enum marker_kind end_of(struct chooser *chooser, const struct chosen_site *chosen,
			       uintptr_t *span)
{
	enum probe_kind kind = chosen->site.kind;

	if (kind == PROBE_URETPROBE || kind == PROBE_KRETPROBE) {
		*span = (uintptr_t)probe_entry_name(&chooser->strings, chosen->event);
		return MARKER_END;
	}
	*span = kind == PROBE_SDT || *chosen->site.arguments ? 0 : (uintptr_t)chosen->event;
	return MARKER_BEGIN;
}

/* A function that has a probe at each end makes spans. False when out of memory. */
static bool find_spans(struct chooser *chooser)
{
	AUTO(map_free) struct map ends = {};
	uintptr_t span;

	vec_each (chosen, &chooser->chosen) {
		enum marker_kind end = end_of(chooser, chosen, &span);

		if (span && !map_put(&ends, span, end, 1))
			return false;
	}
	vec_each (chosen, &chooser->chosen) {
		enum marker_kind end = end_of(chooser, chosen, &span);

		if (map_get(&ends, span, MARKER_BEGIN) && map_get(&ends, span, MARKER_END))
			chosen->kind = end;
	}
	return true;
}

bool probes_choose(struct probe_plan *plan, const struct probe_setting *setting, uint64_t *answered,
		   struct error *err)
{
	AUTO(chooser_free) struct chooser chooser = { .plan = plan, .setting = setting };

	for (size_t i = 0; i < setting->events->request_count; i++)
		if (!choose_request(&chooser, &setting->events->requests[i], answered, err))
			return false;
	if (!find_spans(&chooser))
		return fail_memory(err);
	vec_each (chosen, &chooser.chosen)
		if (!points_add(plan, chosen, setting->listener, err))
			return fail_within(err, "%s", chosen->event);
	map_each (entry, &chooser.tracepoints) {
		const char *name =
			(const char *)(uintptr_t)entry->a; /* NOLINT(performance-no-int-to-ptr) */

		if (!triggers_agree(name, entry->value.number >> 1, err))
			return false;
		if (!probe_plan_add_tracepoint(plan, name, entry->value.number >> 1, err))
			return fail_within(err, "%s", name);
	}
	probe_plan_link_returns(plan);
	return true;
}
