#include "cli/commands/list_events.h"

#include <errno.h>
#include <fnmatch.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "cli/common/terminal.h"
#include "probe/tracefs.h"
#include "recorder/sources/event.h"
#include "recorder/sources/perf/events.h"

#define NAME_COLUMN 48

const char *const class_names[] = { "software", "hardware", "tracepoint" };

static void show_event(const char *name, const char *alias, enum event_class class,
		       struct json *json)
{
	if (json) {
		json_object(json, NULL);
		json_string(json, "name", name);
		json_string(json, "kind", class_names[class]);
		json_optional(json, "alias", alias);
		json_end_object(json);
		return;
	}
	text_put_padded(stdout, name, NAME_COLUMN);
	printf("  %s%s%s\n", class_names[class], alias ? "  or " : "", alias ?: "");
}

/* Gives 0, or why not. It is opened for sampling, as some counters can only count. */
static int try_event(const struct event_kind *kind)
{
	struct perf_event_attr attr = {
		.type = kind->type,
		.size = sizeof(attr),
		.config = kind->config,
		.sample_period = 1000000,
		.disabled = true,
		.exclude_kernel = !kind->is_kernel_only,
		.exclude_hv = true,
	};
	AUTO_CLOSE int fd =
		(int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);

	return fd < 0 ? errno : 0;
}

static bool is_meant(const struct event_kind *kind, enum event_class class, const char *glob)
{
	return (kind->type == PERF_TYPE_SOFTWARE) == (class == CLASS_SOFTWARE) &&
	       (fnmatch(glob, kind->name, 0) == 0 ||
		(kind->alias && fnmatch(glob, kind->alias, 0) == 0));
}

static void show_counters(enum event_class class, const char *glob, struct json *json)
{
	const struct event_kind *kind;
	struct path needs_root = { .text = "" };
	size_t shown = 0;
	struct error why;
	int refusal = 0;

	for (size_t i = 0; (kind = event_kind_at(i)); i++) {
		int error;

		if (!is_meant(kind, class, glob))
			continue;
		error = try_event(kind);
		shown += !error;
		if (!error)
			show_event(kind->name, kind->alias, class, json);
		else if (kind->is_kernel_only && error == EACCES)
			needs_root = path_printf("%s %s", needs_root.text, kind->name);
		else
			refusal = error;
	}
	if (!shown && (refusal == ENOENT || refusal == EOPNOTSUPP || refusal == ENODEV)) {
		tell_note(&terminal_listener, "this machine has no such %s counters to sample",
			  class_names[class]);
	} else if (!shown && refusal) {
		perf_explain_refusal(refusal, NULL, &why);
		tell_note(&terminal_listener, "no %s events: %s", class_names[class], why.text);
	} else if (needs_root.text[0]) {
		tell_note(&terminal_listener, "these need root:%s", needs_root.text);
	}
}

/* A glob with no colon is for either half of a name. */
static bool show_tracepoints(const char *glob, struct json *json, struct error *err)
{
	AUTO(tracefs_close) struct tracefs tracefs = TRACEFS_INIT;
	AUTO_VEC struct strings names = {};
	AUTO(arena_free) struct arena arena = {};
	struct path as_system = path_printf("%s:*", glob), as_name = path_printf("*:%s", glob);

	if (!tracefs_open(&tracefs, err)) {
		tell_note(&terminal_listener, "%s", err->text);
		return true;
	}
	if (!tracefs_find(&tracefs, "*", "*", &arena, &names))
		return fail_memory(err);
	if (!names.len)
		tell_note(&terminal_listener, geteuid() ? "probes and tracepoints need root" :
							  "this kernel has no tracepoints");
	vec_each (name, &names)
		if (!fnmatch(glob, *name, 0) || !fnmatch(as_system.text, *name, 0) ||
		    !fnmatch(as_name.text, *name, 0))
			show_event(*name, NULL, CLASS_TRACEPOINT, json);
	return true;
}

bool events_show(enum event_class class, const char *glob, struct json *json, struct error *err)
{
	if (class == CLASS_TRACEPOINT)
		return show_tracepoints(glob, json, err);
	show_counters(class, glob, json);
	return true;
}
