/* Works out which sites the user's requests mean, in the files of one command and in the kernel. */
#include <errno.h>

#include "base/nearest.h"
#include "dso/elf/go_table.h"
#include "probe/plan/command_files.h"
#include "probe/plan/points.h"
#include "probe/return_type.h"
#include "probe/scan.h"

/* Each is a line in tracefs, and the kernel compares every new one with all the others. */
#define MOST_POINTS 8192

struct finder_file {
	struct probed_file probed;
	const char *path;
	bool is_return_checked;
};

struct probe_finder {
	struct probe_plan *plan;
	const struct mark_rule *rules;
	VEC(struct finder_file *) files;
	struct probe_sites found; /* for the request in hand */
	struct chosen_sites chosen;
};

static void finder_free(struct probe_finder *finder)
{
	vec_each (file, &finder->files)
		probed_file_close(&(*file)->probed);
	vec_free(&finder->files);
	vec_free(&finder->chosen);
	probe_sites_free(&finder->found);
}

static bool list_files(struct probe_plan *plan, struct error *err)
{
	return !plan->command || plan->files.len ||
	       command_files(plan->command, &plan->strings.arena, &plan->files) || fail_memory(err);
}

/* Probes follow the inode, so under two names it would be hit twice. */
static struct finder_file *find_open_file(const struct probe_finder *finder, const char *path)
{
	struct stat status = {};

	vec_each (known, &finder->files)
		if (streq((*known)->path, path))
			return *known;
	stat(path, &status);
	vec_each (known, &finder->files)
		if ((*known)->probed.status.st_ino == status.st_ino &&
		    (*known)->probed.status.st_dev == status.st_dev)
			return *known;
	return NULL;
}

/* A file stays open from its scan to its probes, so that both are of the same bytes. */
static struct finder_file *finder_open(struct probe_finder *finder, const char *path,
				       struct error *err)
{
	struct finder_file *file = find_open_file(finder, path);

	if (file)
		return file;
	file = arena_alloc(&finder->plan->strings.arena, sizeof(*file));
	if (!file || !(file->path = pool_string(&finder->plan->strings, path)) ||
	    !vec_reserve(&finder->files, finder->files.len + 1)) {
		error_set_memory(err);
		return NULL;
	}
	if (probed_file_open(&file->probed, path, err))
		return finder->files.at[finder->files.len++] = file;
	probed_file_close(&file->probed);
	error_prefix(err, "%s", path);
	return NULL;
}

/* The kernel replaces the return address, which the program's own unwinder then cannot follow. */
static bool check_return(struct probe_finder *finder, struct finder_file *file, struct error *err)
{
	GElf_Shdr header;

	if (file->is_return_checked)
		return true;
	file->is_return_checked = true;
	if (go_table_is_expected(&file->probed.elf))
		return fail(err, "%s is a Go program, which a probe on a return would crash",
			    file->path);
	if (elf_file_section(&file->probed.elf, ".gcc_except_table", &header))
		tell_warning(finder->plan->cache.listener,
			     "%s uses exceptions; one that passes a uretprobe ends the program",
			     file->path);
	return true;
}

/* Two requests for one site, such as an event and a trigger, are one probe that does both. */
static bool finder_add(struct probe_finder *finder, const struct probe_request *request,
		       struct probe_site site, struct error *err)
{
	struct chosen_site chosen = { .site = site,
				      .actions = request->actions,
				      .strings = request->strings,
				      .floats = request->floats };
	struct finder_file *file;

	if (!probe_is_kernel(site.kind)) {
		if (!(file = finder_open(finder, site.path, err)))
			return false;
		if (cookie_contradicts(&site.build_id, &file->probed.elf.build_id))
			return fail(err, "%s has changed since its probe was saved", site.path);
		if (site.kind == PROBE_URETPROBE && !check_return(finder, file, err))
			return false;
		site.path = file->path;
		chosen.file = &file->probed;
	}
	chosen.event = pool_string(&finder->plan->strings,
				   path_printf("%s:%.2000s", site.provider, site.name).text);
	chosen.site.path = pool_string(&finder->plan->strings, site.path);
	chosen.site.arguments = pool_string(&finder->plan->strings, site.arguments);
	vec_each (other, &finder->chosen) {
		if (other->site.path != chosen.site.path || other->site.offset != site.offset)
			continue;
		/* A marker may start a function, and the kernel wants one semaphore for a place. */
		other->site.semaphore = chosen.site.semaphore =
			chosen.site.semaphore ?: other->site.semaphore;
		if (other->event == chosen.event) {
			other->actions |= chosen.actions;
			other->strings |= chosen.strings;
			other->floats |= chosen.floats;
			return !(other->actions & MARK_STARTS) || !(other->actions & MARK_STOPS) ||
			       fail(err, "%s cannot both start and stop the recording",
				    other->event);
		}
	}
	if (finder->chosen.len == MOST_POINTS)
		return fail(err, "that is more than %d probes; use a narrower pattern",
			    MOST_POINTS);
	if (!chosen.event || !chosen.site.path || !chosen.site.arguments)
		return fail_memory(err);
	return vec_push(&finder->chosen, chosen) || fail_memory(err);
}

static bool choose_found(struct probe_finder *finder, const struct probe_request *request,
			 struct error *err)
{
	vec_each (site, &finder->found)
		if (!finder_add(finder, request, *site, err))
			return false;
	return true;
}

/* A bare name may be that of one of the command's libraries, or of a program on PATH. */
static struct path locate_file(const struct probe_finder *finder, const char *name)
{
	struct path path = path_printf("%s", name), real;

	if (!strchr(name, '/') && access(name, F_OK) != 0) {
		vec_each (file, &finder->plan->files)
			if (starts_with(path_base(*file), name) &&
			    strchr(".-", path_base(*file)[strlen(name)]))
				return path_printf("%s", *file);
		path = command_locate(name);
	}
	return realpath(path.text, real.text) ? real : path_printf("%s", name);
}

static bool refuse_function(struct probe_finder *finder, const struct finder_file *file,
			    const char *glob, struct error *err)
{
	struct nearest nearest = { .typed = glob };

	scan_functions(&file->probed.elf, file->path, "*", &finder->found);
	vec_each (site, &finder->found)
		nearest_offer(&nearest, site->name);
	if (nearest.best)
		return fail(err, "%s has no function %s; did you mean %s?", file->path, glob,
			    nearest.best);
	return fail(
		err,
		"%s has no function %s; one that is inlined, stripped or an IFUNC cannot be probed by name",
		file->path, glob);
}

/* A program's entry was never called, and the second of two returns would find no probe. */
static bool returns_once(const struct finder_file *file, const struct probe_site *site)
{
	return !word_is_among(site->name + strspn(site->name, "_"),
			      "setjmp sigsetjmp vfork getcontext swapcontext") &&
	       site->address != file->probed.elf.header.e_entry;
}

static bool choose_returns(struct probe_finder *finder, const struct probe_request *request,
			   const struct finder_file *file, struct error *err)
{
	AUTO(return_types_close) struct return_types types;

	return_types_open(&types, &file->probed.elf, file->probed.fd);
	vec_each (entry, &finder->found) {
		struct path arguments = return_arguments(return_types_find(&types, entry->address));
		struct probe_site site = *entry;

		site.kind = PROBE_URETPROBE;
		site.provider = "uretprobe";
		site.arguments = arguments.text;
		if (returns_once(file, entry)) {
			if (!finder_add(finder, request, site, err))
				return false;
		} else if (finder->found.len == 1) {
			return fail(err, "a probe on the return of %s would crash the program",
				    site.name);
		}
	}
	return true;
}

static bool choose_functions(struct probe_finder *finder, const struct probe_request *request,
			     struct error *err)
{
	const char *glob = strchr(request->text, ':') + 1;
	struct path name = path_printf("%.*s", (int)(glob - 1 - request->text), request->text);
	const struct finder_file *file;

	if ((!strchr(name.text, '/') && !list_files(finder->plan, err)) ||
	    !(file = finder_open(finder, locate_file(finder, name.text).text, err)))
		return false;
	if (!scan_functions(&file->probed.elf, file->path, glob, &finder->found))
		return fail_memory(err);
	if (!finder->found.len)
		return refuse_function(finder, file, glob, err);
	if (request->kind == PROBE_URETPROBE)
		return choose_returns(finder, request, file, err);
	return choose_found(finder, request, err);
}

static bool choose_kernel_function(struct probe_finder *finder, const struct probe_request *request,
				   struct error *err)
{
	const char *colon = strchr(request->text, ':');
	struct path arguments = { .text = "" };
	struct probe_site site = { .kind = request->kind,
				   .name = colon ? colon + 1 : request->text,
				   .path = request->text };

	site.provider = probe_kind_name(site.kind);
	if (site.kind == PROBE_KRETPROBE)
		arguments = return_arguments(kernel_return_type(
			probe_module(site.path).text, site.name, finder->plan->cache.listener));
	site.arguments = arguments.text;
	return finder_add(finder, request, site, err);
}

/* One that cannot be opened has no markers. */
static bool scan_file(struct probe_finder *finder, const char *path,
		      const struct probe_query *query, struct error *err)
{
	struct error ignored;
	const struct finder_file *file = finder_open(finder, path, &ignored);

	return !file || scan_sdt(&file->probed.elf, path, query, &finder->found) ||
	       fail_memory(err);
}

static bool scan_command(struct probe_finder *finder, const struct probe_query *query,
			 struct error *err)
{
	if (query && query->path && query->path[0] == '/' && access(query->path, F_OK) == 0)
		return scan_file(finder, query->path, query, err);
	if (!list_files(finder->plan, err))
		return false;
	vec_each (path, &finder->plan->files)
		if (!scan_file(finder, *path, query, err))
			return false;
	return true;
}

/* Of an SDT marker, the cache is believed only as to which files have it. */
static bool consult_cache(struct probe_finder *finder, const struct probe_query *query,
			  struct error *err)
{
	AUTO(probe_sites_free) struct probe_sites cached = {};
	const char *scanned = NULL;

	if (!probe_cache_lookup(&finder->plan->cache, query, &finder->plan->files, &cached, err))
		return false;
	vec_each (site, &cached) {
		if (site->kind != PROBE_SDT && !probe_sites_add(&finder->found, *site))
			return fail_memory(err);
		if (site->kind == PROBE_SDT && site->path != scanned &&
		    !scan_file(finder, scanned = site->path, query, err))
			return false;
	}
	return true;
}

/* Those of libtr-mark's have notes too, but need no probe. True if there were any. */
static bool drop_own_markers(struct probe_finder *finder)
{
	const struct finder_file *without_any = NULL;
	size_t all = finder->found.len, kept = 0;
	struct error ignored;

	vec_each (site, &finder->found) {
		const struct finder_file *file =
			site->kind == PROBE_SDT ? finder_open(finder, site->path, &ignored) : NULL;

		if (file && file != without_any &&
		    !scan_has_own_marker(&file->probed.elf, NULL, NULL))
			without_any = file;
		if (!file || file == without_any ||
		    !scan_has_own_marker(&file->probed.elf, site->provider, site->name))
			finder->found.at[kept++] = *site;
	}
	finder->found.len = kept;
	return kept < all;
}

/* Without the right to look, only these can be told from a marker that is yet to be hit. */
static bool is_kernel_system(const char *name)
{
	return word_is_among(name, "sched syscalls raw_syscalls irq block kmem vmscan exceptions "
				   "filemap writeback workqueue");
}

static bool find_tracepoints(struct probe_finder *finder, const char *system, const char *name,
			     struct error *err)
{
	AUTO_VEC struct strings names = {};
	struct tracefs *tracefs = &finder->plan->tracefs;

	if (!tracefs_open(tracefs, err))
		return !is_kernel_system(system);
	if (access(tracefs_path(tracefs, "events/header_page").text, R_OK) != 0)
		return !is_kernel_system(system) ||
		       fail(err, "tracepoints need root (tracefs: %s)", strerror(errno));
	if (!tracefs_find(tracefs, system, name, &finder->plan->strings.arena, &names))
		return fail_memory(err);
	vec_each (each, &names) {
		struct path provider = probe_module(*each);
		struct probe_site site = { .kind = PROBE_TRACEPOINT,
					   .provider = provider.text,
					   .name = strchr(*each, ':') + 1,
					   .path = *each,
					   .arguments = "" };

		if (!probe_sites_add(&finder->found, site))
			return fail_memory(err);
	}
	return true;
}

static bool refuse_name(struct probe_finder *finder, const struct probe_query *query,
			struct error *err)
{
	struct path near = probe_plan_suggest(
		finder->plan, path_printf("%s:%s", query->provider, query->name).text);

	if (near.text[0] && !query->path && !query->build_id.len)
		return fail(err, "there is no such event; did you mean %s?", near.text);
	return fail(
		err,
		"there is no such event in the command, its libraries or the cache; see 'tr list'");
}

/* A name that is not found may be a plugin's or a child's, unless its provider is taken. */
static bool check_provider(struct probe_finder *finder, const struct probe_query *query,
			   struct error *err)
{
	if (!scan_command(finder, &(struct probe_query){ .provider = query->provider, .name = "*" },
			  err))
		return false;
	if (drop_own_markers(finder))
		return true;
	return (!finder->found.len && !is_kernel_system(query->provider)) ||
	       refuse_name(finder, query, err);
}

/* A provider may have markers of both kinds, and its own must not come to need root. */
static bool choose_beside_own(struct probe_finder *finder, const struct probe_request *request,
			      struct error *err)
{
	if (!geteuid())
		return choose_found(finder, request, err);
	if (finder->found.len)
		tell_warning(finder->plan->cache.listener,
			     "%s:%s is left out: SDT markers need root", finder->found.at->provider,
			     finder->found.at->name);
	return true;
}

/* PROVIDER:NAME may be an SDT marker, a saved probe or a tracepoint. */
static bool choose_by_name(struct probe_finder *finder, const struct probe_request *request,
			   bool *is_answered, struct error *err)
{
	bool is_named = request->rule >= 0, looks_further;
	/* A program that is already running has no memory to write its markers into. */
	bool may_be_own = is_named && finder->plan->command;
	struct probe_query query;

	if (!probe_query_parse(&query, request->text, &finder->plan->strings.arena, err) ||
	    !scan_command(finder, &query, err))
		return false;
	/* A bare "*:*" is not meant for everything on the machine. */
	looks_further = !is_named || !strpbrk(query.provider, "*?[");
	if (!finder->found.len && is_named && looks_further &&
	    !find_tracepoints(finder, query.provider, query.name, err))
		return false;
	if (looks_further && (!finder->found.len || (!is_named && query.path)) &&
	    !consult_cache(finder, &query, err))
		return false;
	if (may_be_own && drop_own_markers(finder))
		return !looks_further || choose_beside_own(finder, request, err);
	*is_answered = finder->found.len;
	if (!*is_answered)
		return may_be_own ? !looks_further || check_provider(finder, &query, err) :
				    refuse_name(finder, &query, err);
	if (is_named && finder->rules[request->rule].counter_count)
		return fail(err, "only a marker of libtr-mark's can read counters");
	return choose_found(finder, request, err);
}

struct path probe_plan_suggest(struct probe_plan *plan, const char *name)
{
	AUTO(finder_free) struct probe_finder finder = { .plan = plan };
	AUTO_VEC struct strings names = {};
	struct nearest nearest = { .typed = name };
	struct error ignored;

	scan_command(&finder, NULL, &ignored);
	find_tracepoints(&finder, "*", "*", &ignored);
	vec_each (site, &finder.found) {
		const char *both =
			arena_printf(&plan->strings.arena, "%s:%s", site->provider, site->name);

		nearest_offer(&nearest, both ?: "");
	}
	probe_cache_names(&plan->cache.store, &plan->strings.arena, &names);
	vec_each (each, &names)
		nearest_offer(&nearest, *each);
	return path_printf("%s", nearest.best && nearest.distance ? nearest.best : "");
}

static bool choose_request(struct probe_finder *finder, const struct probe_request *request,
			   uint64_t *answered, struct error *err)
{
	bool is_answered = false;

	finder->found.len = 0;
	if (probe_is_kernel(request->kind))
		return choose_kernel_function(finder, request, err);
	if (request->kind != PROBE_SDT)
		return choose_functions(finder, request, err);
	if (!choose_by_name(finder, request, &is_answered, err))
		return fail_within(err, "%s", request->text);
	if (is_answered && request->rule >= 0)
		*answered |= UINT64_C(1) << request->rule;
	return true;
}

bool probe_plan_build(struct probe_plan *plan, const struct probe_request *requests, size_t count,
		      const struct mark_rule *rules, uint64_t *answered, struct error *err)
{
	AUTO(finder_free) struct probe_finder finder = { .plan = plan, .rules = rules };

	for (size_t i = 0; i < count; i++)
		if (!choose_request(&finder, &requests[i], answered, err))
			return false;
	return probe_plan_add(plan, &finder.chosen, err);
}
