#include "probe/plan/plan.h"

#include <errno.h>

#include "probe/fetcher.h"

/* Events are found by name and format, and the entry of a span by its name and this. */
#define ENTRY_KEY 1

void probe_plan_free(struct probe_plan *plan)
{
	vec_each (event, &plan->kernel_events)
		close_fd(&event->program);
	tracefs_close(&plan->tracefs);
	computer_free(plan->computer);
	vec_free(&plan->events);
	vec_free(&plan->points);
	vec_free(&plan->kernel_events);
	map_free(&plan->events_by_name);
	pool_free(&plan->strings);
}

struct probe_event *probe_plan_event(struct probe_plan *plan, const char *name,
				     struct marker_record marker, uint32_t actions)
{
	struct probe_event *event;
	uintptr_t key;

	name = pool_string(&plan->strings, name);
	marker.format = pool_string(&plan->strings, marker.format);
	marker.types = pool_string(&plan->strings, marker.types);
	marker.names = pool_string(&plan->strings, marker.names ?: "");
	if (!name || !marker.format || !marker.types || !marker.names)
		return NULL;
	key = marker.kind == MARKER_BEGIN ? ENTRY_KEY : (uintptr_t)marker.format;
	event = map_get_pointer(&plan->events_by_name, (uintptr_t)name, key);
	if (event) {
		event->actions |= actions;
		return event;
	}
	marker.event = plan->first_event + plan->events.len;
	event = arena_copy(
		&plan->strings.arena,
		&(struct probe_event){ .name = name, .marker = marker, .actions = actions },
		sizeof(*event));
	if (!event || !vec_push(&plan->events, event) ||
	    !map_put_pointer(&plan->events_by_name, (uintptr_t)name, key, event))
		return NULL;
	return event;
}

const char *probe_entry_name(struct pool *strings, const char *name)
{
	if (!starts_with(name, "uretprobe:") && !starts_with(name, "kretprobe:"))
		return NULL;
	return pool_string(strings, path_printf("%c%s", *name, name + strlen("uret")).text);
}

void probe_plan_link_returns(struct probe_plan *plan)
{
	vec_each (each, &plan->events)
		if ((*each)->marker.kind == MARKER_END)
			(*each)->entry = map_get_pointer(
				&plan->events_by_name,
				(uintptr_t)probe_entry_name(&plan->strings, (*each)->name),
				ENTRY_KEY);
}

void point_draft_free(struct point_draft *draft)
{
	buffer_free(&draft->fetches);
	buffer_free(&draft->signature);
	close_fd(&draft->program);
}

void point_draft_fetch(struct point_draft *draft, const char *operand, const char *type)
{
	struct probe_field *field = &draft->point.fields[draft->point.field_count];

	field->origin = FIELD_FETCHED;
	field->fetched_size = ends_with(type, "string") ? 4 : strtoul(type + 1, NULL, 10) / 8;
	buffer_printf(&draft->fetches, " a%zu=%s:%s", draft->point.field_count, operand, type);
	buffer_printf(&draft->signature, " %zu:%s", draft->point.field_count, type);
}

/* tracefs gives 0 for a number that it cannot read, so the pointer is fetched too. */
void point_draft_check(struct point_draft *draft, const char *operand)
{
	struct probe_field *field = &draft->point.fields[draft->point.field_count];
	const char *pointer = strchr(operand, '(');

	if (!pointer || streq(pointer, "(%sp)") || !ends_with(pointer, ")"))
		return;
	field->is_checked = true;
	field->constant = strtoll(operand, NULL, 0);
	buffer_printf(&draft->fetches, " p%zu=%.*s:u64", draft->point.field_count,
		      (int)strlen(pointer) - 2, pointer + 1);
	buffer_printf(&draft->signature, " checked");
}

static bool read_id(const struct probe_plan *plan, const char *folder, uint64_t *id,
		    struct error *err)
{
	long number;

	if (!read_number(
		    tracefs_path(&plan->tracefs, path_printf("events/%s/id", folder).text).text,
		    &number))
		return fail(err, "%s", errno == EACCES ? "tracepoints need root" : strerror(errno));
	*id = number;
	return true;
}

static size_t find_kernel_event(const struct probe_plan *plan, const char *signature)
{
	size_t number = 0;

	while (number < plan->kernel_events.len &&
	       plan->kernel_events.at[number].signature != signature)
		number++;
	return number;
}

bool probe_plan_add_point(struct probe_plan *plan, struct point_draft *draft, struct error *err)
{
	struct kernel_event event = { .takes_stack = draft->point.event->actions & MARK_TAKES_STACK,
				      .first = draft->point.event,
				      .is_uprobe = draft->file == UPROBE_EVENTS,
				      .fields_at = COMMON_FIELDS_SIZE +
						   sizeof(long) * (1 + draft->is_return) };
	size_t number;

	/* A BPF program runs for all the points of an event, so its point has one to itself. */
	buffer_printf(&draft->signature, " %d %d %d %zu", draft->file, draft->is_return,
		      event.takes_stack, draft->program < 0 ? 0 : plan->points.len + 1);
	event.signature = pool_string(&plan->strings, buffer_text(&draft->signature));
	if (draft->signature.failed || draft->fetches.failed || !event.signature ||
	    !vec_reserve(&plan->kernel_events, plan->kernel_events.len + 1))
		return fail_memory(err);
	number = find_kernel_event(plan, event.signature);
	if (!tracefs_open(&plan->tracefs, err) ||
	    !tracefs_define(&plan->tracefs, draft->file, draft->is_return, number,
			    path_printf("%s point=\\%zu:u32%s", draft->place.text, plan->points.len,
					buffer_text(&draft->fetches))
				    .text,
			    err))
		return false;
	if (number == plan->kernel_events.len) {
		if (!read_id(plan, tracefs_own_event(&plan->tracefs, number).text, &event.id, err))
			return false;
		event.program = take_fd(&draft->program);
		plan->kernel_events.at[plan->kernel_events.len++] = event;
	}
	draft->point.kernel_event = number;
	plan->has_spans |= probe_event_is_span(draft->point.event);
	return vec_push(&plan->points, draft->point) || fail_memory(err);
}

bool probe_plan_add_tracepoint(struct probe_plan *plan, const char *name, uint32_t actions,
			       struct error *err)
{
	struct kernel_event event = { .takes_stack = actions & MARK_TAKES_STACK,
				      .is_tracepoint = true,
				      .program = -1 };
	AUTO(buffer_free) struct buffer format = {};
	struct path folder = path_printf("%s", name);

	folder.text[strcspn(folder.text, ":")] = '/';
	if (!read_id(plan, folder.text, &event.id, err))
		return false;
	if (!read_file(
		    tracefs_path(&plan->tracefs, path_printf("events/%s/format", folder.text).text)
			    .text,
		    &format))
		return fail_errno(err, "cannot read its format");
	event.first = probe_plan_event(plan, name,
				       (struct marker_record){ .kind = MARKER_TRACEPOINT,
							       .format = buffer_text(&format),
							       .types = "s" },
				       actions);
	return (event.first && vec_push(&plan->kernel_events, event)) || fail_memory(err);
}
