/* Requests for PROVIDER:NAME, which may be an SDT marker, a saved probe or a tracepoint. */
#include <errno.h>

#include "base/nearest.h"
#include "probe/cache/lookup.h"
#include "probe/plan/chooser.h"

static bool choose_found(struct chooser *chooser, const struct request *request, struct error *err)
{
	vec_each (site, &chooser->found)
		if (!chooser_add(chooser, request, *site, err))
			return false;
	return true;
}

/* One that cannot be opened has no markers. */
static bool scan_file(struct chooser *chooser, const char *path, const struct probe_query *query,
		      struct error *err)
{
	struct error ignored;
	const struct open_file *file = chooser_open(chooser, path, &ignored);

	return !file || scan_sdt(&file->elf, path, query, &chooser->found) || fail_memory(err);
}

static bool scan_command(struct chooser *chooser, const struct probe_query *query,
			 struct error *err)
{
	if (query && query->path && query->path[0] == '/' && access(query->path, F_OK) == 0)
		return scan_file(chooser, query->path, query, err);
	if (!chooser_know_command(chooser, err))
		return false;
	vec_each (path, &chooser->command_files)
		if (!scan_file(chooser, *path, query, err))
			return false;
	return true;
}

/* Of an SDT marker, the cache is believed only as to which files have it. */
static bool consult_cache(struct chooser *chooser, const struct probe_query *query,
			  struct error *err)
{
	AUTO(probe_sites_free) struct probe_sites cached = {};
	const char *scanned = NULL;

	if (!probe_cache_lookup(chooser->setting->store, query, &chooser->command_files, &cached,
				chooser->setting->listener, err))
		return false;
	vec_each (site, &cached) {
		if (site->kind != PROBE_SDT && !probe_sites_add(&chooser->found, *site))
			return fail_memory(err);
		if (site->kind == PROBE_SDT && site->path != scanned &&
		    !scan_file(chooser, scanned = site->path, query, err))
			return false;
	}
	return true;
}

/* Those of libtr-mark's have notes too, but need no probe. True if there were any. */
static bool drop_own_markers(struct chooser *chooser)
{
	const struct open_file *without_any = NULL;
	size_t all = chooser->found.len, kept = 0;
	struct error ignored;

	vec_each (site, &chooser->found) {
		const struct open_file *file = site->kind == PROBE_SDT ?
						       chooser_open(chooser, site->path, &ignored) :
						       NULL;

		if (file && file != without_any && !scan_has_own_marker(&file->elf, NULL, NULL))
			without_any = file;
		if (!file || file == without_any ||
		    !scan_has_own_marker(&file->elf, site->provider, site->name))
			chooser->found.at[kept++] = *site;
	}
	chooser->found.len = kept;
	return kept < all;
}

/* Without the right to look, only these can be told from a marker that is yet to be hit. */
static bool is_kernel_system(const char *name)
{
	static const char *const systems[] = { "sched",	  "syscalls",  "raw_syscalls", "irq",
					       "block",	  "kmem",      "vmscan",       "exceptions",
					       "filemap", "writeback", "workqueue" };

	for (size_t i = 0; i < ARRAY_SIZE(systems); i++)
		if (streq(name, systems[i]))
			return true;
	return false;
}

static bool find_tracepoints(struct chooser *chooser, const char *system, const char *name,
			     struct strings *names, struct error *err)
{
	struct tracefs *tracefs = &chooser->plan->tracefs;

	if (!tracefs_open(tracefs, err))
		return !is_kernel_system(system);
	if (access(tracefs_path(tracefs, "events/header_page").text, R_OK) != 0)
		return !is_kernel_system(system) ||
		       fail(err, "tracepoints need root (tracefs: %s)", strerror(errno));
	return tracefs_find(tracefs, system, name, &chooser->strings.arena, names) ||
	       fail_memory(err);
}

static bool choose_tracepoints(struct chooser *chooser, const struct request *request,
			       const struct strings *names, struct error *err)
{
	vec_each (each, names) {
		uintptr_t name = (uintptr_t)pool_string(&chooser->strings, *each);

		if (!name ||
		    !map_put(&chooser->tracepoints, name, 0,
			     map_get(&chooser->tracepoints, name, 0) | request->actions << 1 | 1))
			return fail_memory(err);
	}
	return true;
}

static bool refuse_name(struct chooser *chooser, const struct probe_query *query, struct error *err)
{
	struct path near = probes_suggest(chooser->plan, chooser->setting,
					  path_printf("%s:%s", query->provider, query->name).text);

	if (near.text[0] && !query->path && !query->build_id.len)
		return fail(err, "there is no such event; did you mean %s?", near.text);
	return fail(
		err,
		"there is no such event in the command, its libraries or the cache; see 'tr list'");
}

/* A name that is not found may be a plugin's or a child's, unless its provider is taken. */
static bool check_provider(struct chooser *chooser, const struct probe_query *query,
			   struct error *err)
{
	if (!scan_command(chooser,
			  &(struct probe_query){ .provider = query->provider, .name = "*" }, err))
		return false;
	if (drop_own_markers(chooser))
		return true;
	return (!chooser->found.len && !is_kernel_system(query->provider)) ||
	       refuse_name(chooser, query, err);
}

/* A provider may have markers of both kinds, and its own must not come to need root. */
static bool choose_beside_own(struct chooser *chooser, const struct request *request,
			      struct error *err)
{
	if (!geteuid())
		return choose_found(chooser, request, err);
	if (chooser->found.len)
		tell_warning(chooser->setting->listener, "%s:%s is left out: SDT markers need root",
			     chooser->found.at->provider, chooser->found.at->name);
	return true;
}

bool choose_by_name(struct chooser *chooser, const struct request *request, bool *is_answered,
		    struct error *err)
{
	AUTO(strings_free) struct strings tracepoints = {};
	bool is_named = request->kind == REQUEST_NAMED, looks_further;
	/* A program that is already running has no memory to write its markers into. */
	bool may_be_own = is_named && target_is_command(chooser->setting->target);
	struct probe_query query;

	if (!probe_query_parse(&query, request->text, &chooser->strings.arena, err) ||
	    !scan_command(chooser, &query, err))
		return false;
	/* A bare "*:*" is not meant for everything on the machine. */
	looks_further = !is_named || !strpbrk(query.provider, "*?[");
	if (!chooser->found.len && is_named && looks_further &&
	    !find_tracepoints(chooser, query.provider, query.name, &tracepoints, err))
		return false;
	if (!tracepoints.len && looks_further &&
	    (!chooser->found.len || (!is_named && query.path)) &&
	    !consult_cache(chooser, &query, err))
		return false;
	if (may_be_own && drop_own_markers(chooser))
		return !looks_further || choose_beside_own(chooser, request, err);
	*is_answered = tracepoints.len || chooser->found.len;
	if (!*is_answered)
		return may_be_own ? !looks_further || check_provider(chooser, &query, err) :
				    refuse_name(chooser, &query, err);
	if (is_named && chooser->setting->events->rules[request->rule].counter_count)
		return fail(err, "only a marker of libtr-mark's can read counters");
	return choose_tracepoints(chooser, request, &tracepoints, err) &&
	       choose_found(chooser, request, err);
}

struct path probes_suggest(struct probe_plan *plan, const struct probe_setting *setting,
			   const char *name)
{
	AUTO(chooser_free) struct chooser chooser = { .plan = plan, .setting = setting };
	AUTO(strings_free) struct strings names = {};
	struct nearest nearest = { .typed = name };
	struct error ignored;

	scan_command(&chooser, NULL, &ignored);
	vec_each (site, &chooser.found)
		nearest_offer(
			&nearest,
			arena_printf(&chooser.strings.arena, "%s:%s", site->provider, site->name) ?:
				"");
	find_tracepoints(&chooser, "*", "*", &names, &ignored);
	probe_cache_names(setting->store, &chooser.strings.arena, &names);
	vec_each (each, &names)
		nearest_offer(&nearest, *each);
	return path_printf("%s", nearest.best && nearest.distance ? nearest.best : "");
}
