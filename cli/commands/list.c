#include <fnmatch.h>

#include "cli/commands/catalog.h"
#include "cli/commands/list_events.h"
#include "cli/commands/list_sites.h"
#include "cli/common/options.h"
#include "cli/common/terminal.h"
#include "probe/scan.h"
#include "reader/views/info/markers.h"

struct list_settings {
	unsigned as_json;
	bool scan;
};

static const struct option options[] = {
	OPTION(0, "format", "text|json", set_choice, offsetof(struct list_settings, as_json),
	       "text is the default"),
	OPTION(0, "scan", NULL, set_flag, offsetof(struct list_settings, scan),
	       "look for SDT markers in files that are new or changed"),
	{},
};

/* A bare glob is for the provider as well as for the name. */
static bool gather_sdt(const struct probe_cache *cache, enum scan_policy policy, const char *glob,
		       struct probe_sites *sites, struct error *err)
{
	AUTO(arena_free) struct arena arena = {};
	struct probe_query query, wide;

	if (!probe_query_parse(&query, glob + (*glob == '%'), &arena, err))
		return false;
	if (glob[strcspn(glob, ":@")] == ':')
		return probe_cache_list_sdt(cache, policy, &query, sites, err);
	wide = query;
	wide.name = "*";
	if (!probe_cache_list_sdt(cache, policy, &wide, sites, err))
		return false;
	vec_retain(site, sites,
		   !fnmatch(query.name, site->provider, 0) || !fnmatch(query.name, site->name, 0));
	return true;
}

static bool list_sdt(const struct probe_cache *cache, const struct list_settings *settings,
		     const char *glob, struct error *err)
{
	AUTO(probe_sites_free) struct probe_sites sites = {};

	if (!gather_sdt(cache, settings->scan ? SCAN_NOW : SCAN_FIRST_USE, glob, &sites, err))
		return false;
	if (settings->as_json)
		sites_show(&sites, true);
	else
		sites_print(&sites, true);
	if (!sites.len)
		tell_note(cache->listener,
			  "no SDT marker matches; 'tr cache sdt add FILE' adds those "
			  "of a file outside PATH and the library directories");
	return true;
}

/* With CLASS_COUNT, all classes and the saved probes too. */
static bool list_events(const struct probe_cache *cache, enum event_class chosen, const char *glob,
			bool as_json, struct error *err)
{
	static const struct saved_filter all = { .uprobes = true,
						 .kprobes = true,
						 .query = { .provider = "*", .name = "*" } };
	struct json json = { .out = stdout, .line_depth = 2 }, *to = as_json ? &json : NULL;

	if (to) {
		json_object(to, NULL);
		json_array(to, "events");
	}
	for (enum event_class class = 0; class < CLASS_COUNT; class ++)
		if ((chosen == class || chosen == CLASS_COUNT) &&
		    !events_show(class, glob, to, err))
			return false;
	if (to)
		json_end_array(to);
	if (chosen == CLASS_COUNT && !saved_show(cache, &all, to, err))
		return false;
	if (to)
		json_end_object(to);
	else if (chosen == CLASS_COUNT)
		puts("\n'tr list sdt' shows SDT markers. To record those, probes or tracepoints needs root.");
	return true;
}

/* Our own markers are SDT notes too, and are shown once. */
static bool add_other_notes(const char *path, struct probe_sites *out, struct error *err)
{
	AUTO(probed_file_close) struct probed_file file;
	size_t kept = out->len;

	if (!probed_file_open(&file, path, err))
		return false;
	if (!scan_sdt(&file.elf, path, NULL, out))
		return fail_memory(err);
	for (size_t i = kept; i < out->len; i++)
		if (!scan_has_own_marker(&file.elf, out->at[i].provider, out->at[i].name))
			out->at[kept++] = out->at[i];
	out->len = kept;
	return true;
}

static bool list_files(const struct strings *paths, bool as_json, struct error *err)
{
	AUTO(probe_sites_free) struct probe_sites notes = {};
	struct json json = { .out = stdout, .line_depth = 2 };
	size_t count;

	vec_each (path, paths)
		if (!add_other_notes(*path, &notes, err))
			return fail_within(err, "%s", *path);
	if (as_json)
		json_object(&json, NULL);
	if (!markers_list(paths, as_json ? &json : NULL, stdout, &count, err))
		return false;
	if (as_json) {
		sites_json(&json, "sites", &notes);
		json_end_object(&json);
	} else {
		sites_print(&notes, false);
	}
	if (!count && !notes.len)
		vec_each (path, paths)
			tell_note(&terminal_listener, "%s has no markers", *path);
	return true;
}

static int run(int argc, char **argv)
{
	struct probe_cache cache = { .listener = &terminal_listener };
	AUTO(arguments_free) struct arguments arguments;
	const struct strings *words = &arguments.words;
	struct list_settings settings = {};
	enum event_class class = 0;
	const char *kind, *glob;
	struct error err;
	bool is_sdt, done;

	if (!arguments_parse(&arguments, &list_command, argc, argv, &settings))
		return arguments.status;
	kind = words->len ? words->at[0] : "";
	glob = words->len > 1 ? words->at[1] : "*";
	is_sdt = streq(kind, "sdt") || (!words->len && settings.scan);
	while (class < CLASS_COUNT && !streq(kind, class_names[class]))
		class ++;
	if (settings.scan && !is_sdt)
		return command_misused(&list_command, "--scan goes with 'sdt' only");
	if (words->len && !is_sdt && class == CLASS_COUNT)
		done = list_files(words, settings.as_json, &err);
	else if (words->len > 2)
		return command_misused(&list_command, "'%s' was not expected; quote a glob",
				       words->at[2]);
	else
		done = store_locate(&cache.store, &err) &&
		       (is_sdt ? list_sdt(&cache, &settings, glob, &err) :
				 list_events(&cache, class, glob, settings.as_json, &err));
	return done ? 0 : say_failure(&err, STATUS_FAILED);
}

const struct command list_command = {
	.name = "list",
	.usage = "[OPTION]...\n"
		 "[OPTION]... software|hardware|tracepoint|sdt [GLOB]\n"
		 "[OPTION]... FILE...",
	.summary = "List the events that can be recorded, or the markers of a file",
	.details =
		"Alone, it lists the kernel's events that work here, and the saved probes. 'sdt' scans\n"
		"PATH and the library directories (or TR_SDT_PATH) on first use, and caches the result.",
	.groups = { { .options = options } },
	.pages = "probes markers",
	.examples = { EXAMPLE("What can be recorded here", ""),
		      EXAMPLE("The markers of a program", "./app"),
		      EXAMPLE("Python's SDT markers", "sdt 'python:*'") },
	.run = run,
};
