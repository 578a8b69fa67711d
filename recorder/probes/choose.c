#include "recorder/probes/chooser.h"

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

/* A function that has a probe at each end makes spans. */
static void pair_returns(struct probe_plan *plan)
{
	const char *no_format = pool_string(&plan->strings, "");

	vec_each (each, &plan->events) {
		const char *name = (*each)->name, *entry_name;

		if (!starts_with(name, "uretprobe:") && !starts_with(name, "kretprobe:"))
			continue;
		entry_name = pool_string(&plan->strings,
					 path_printf("%c%s", *name, name + strlen("uret")).text);
		(*each)->entry = map_get_pointer(&plan->events_by_name, (uintptr_t)entry_name,
						 (uintptr_t)no_format);
		if ((*each)->entry) {
			(*each)->entry->marker.kind = MARKER_BEGIN;
			(*each)->marker.kind = MARKER_END;
		}
	}
}

bool probes_choose(struct probe_plan *plan, const struct probe_setting *setting, uint64_t *answered,
		   struct error *err)
{
	AUTO(chooser_free) struct chooser chooser = { plan, setting };

	for (size_t i = 0; i < setting->events->request_count; i++)
		if (!choose_request(&chooser, &setting->events->requests[i], answered, err))
			return false;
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
	pair_returns(plan);
	return true;
}
