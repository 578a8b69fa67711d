#include "reader/views/info/cache.h"
#include "cli/commands/cache_probes.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"

struct cache_settings {
	uint64_t max_size;
	unsigned as_json;
	struct probe_options probes;
};

static const struct option options[] = {
	OPTION(0, "format", "text|json", set_choice, offsetof(struct cache_settings, as_json),
	       "text is the default"),
	OPTION(0, "max-size", "SIZE", set_size, offsetof(struct cache_settings, max_size),
	       "for prune: what to keep; 0 empties the store"),
	OPTION('x', "exec", "PATH", set_string, offsetof(struct cache_settings, probes.path),
	       "for uprobe add: the program or library"),
	OPTION('m', "module", "MODULE", set_string, offsetof(struct cache_settings, probes.module),
	       "for kprobe add: the module"),
	OPTION('b', "build-id", "BUILDID", set_string,
	       offsetof(struct cache_settings, probes.build_id),
	       "list only what is of this build; its start will do"),
	{},
};

typedef bool file_action(const struct cache *cache, const char *name, struct error *err);

static int for_each_name(const struct cache *cache, file_action *act, const char *const *names)
{
	struct error err;
	int status = 0;

	if (!*names)
		return command_misused(&cache_command, "name at least one file");
	for (; *names; names++)
		if (!act(cache, *names, &err))
			status = say_failure(&err, STATUS_FAILED);
	return status;
}

static int run_action(const struct cache *cache, const struct cache_settings *settings,
		      const char *const *words)
{
	size_t damaged = 0;
	struct error err;
	bool done;

	if (streq(*words, "add") || streq(*words, "del"))
		return for_each_name(cache, streq(*words, "add") ? cache_add : cache_delete,
				     words + 1);
	if (words[1])
		return command_misused(&cache_command, "'%s' was not expected", words[1]);
	if (streq(*words, "list"))
		done = cache_list(cache, settings->as_json, &err);
	else if (streq(*words, "prune"))
		done = cache_prune(cache, settings->max_size, &err);
	else if (streq(*words, "verify"))
		done = cache_verify(cache, &damaged, &err);
	else
		return command_refuse_word(&cache_command, "add|list|del|prune|verify", *words);
	if (!done)
		return say_failure(&err, STATUS_FAILED);
	return damaged ? STATUS_GATE : 0;
}

static int run(int argc, char **argv)
{
	struct cache cache = { .out = stdout, .listener = &terminal_listener };
	AUTO(arguments_free) struct arguments arguments = {};
	struct cache_settings settings = {};
	struct error err;

	if (!store_locate(&cache.store, &err))
		return say_failure(&err, STATUS_FAILED);
	settings.max_size = cache.store.limit;
	if (!arguments_parse(&arguments, &cache_command, argc, argv, &settings))
		return arguments.status;
	if (!arguments.words.len)
		return command_misused(&cache_command, "say buildid, sdt, uprobe, kprobe or query");
	settings.probes.as_json = settings.as_json;
	if (!streq(arguments.words.at[0], "buildid"))
		return probe_cache_run(
			&(struct probe_cache){ .store = cache.store, .listener = cache.listener },
			&settings.probes, &arguments.words);
	if (settings.probes.path || settings.probes.module || settings.probes.build_id)
		return command_misused(&cache_command, "-x, -m and -b do not go with 'buildid'");
	if (arguments.words.len < 2)
		return command_misused(&cache_command,
				       "say 'buildid', and then add, list, del, prune or verify");
	return run_action(&cache, &settings, arguments.words.at + 1);
}

const struct command cache_command = {
	.name = "cache",
	.usage = "buildid list [--format text|json]\n"
		 "buildid add FILE...\n"
		 "buildid del BUILD-ID|HASH|PATH...\n"
		 "buildid prune [--max-size SIZE]\n"
		 "buildid verify\n"
		 "sdt add|update FILE...\n"
		 "sdt list [-b BUILDID] [FILE]...\n"
		 "uprobe add -x PATH SPEC...\n"
		 "kprobe add [-m MODULE] SPEC...\n"
		 "uprobe|kprobe list [-b BUILDID]\n"
		 "sdt|uprobe|kprobe del QUERY|FILE...\n"
		 "query QUERY...",
	.summary = "Look after the store of binaries, and the cache of markers and probes",
	.details =
		"'tr record' keeps a copy of each sampled binary in ~/.debug/tr (TR_CACHE_DIR), up to\n"
		"5 GiB (TR_CACHE_SIZE). 'verify' removes damaged copies, and then exits with 1.\n"
		"SPEC is '[[GROUP:]NAME=]FUNCTION[+OFFSET|%return] [ARG=OPERAND[:TYPE]]...', as one word.\n"
		"QUERY is [GROUP:]EVENT[@PATH][#BUILDID], with globs. 'query' exits with 1 if none matches.",
	.groups = { { .options = options } },
	.pages = "binaries probe-cache",
	.examples = { EXAMPLE("The binaries that are kept", "buildid list"),
		      EXAMPLE("Make room", "buildid prune --max-size 500M"),
		      EXAMPLE("Save a probe under a name",
			      "uprobe add -x ./app 'shop:pay=pay sum=$arg1:s64'") },
	.statuses =
		"0 if it was done, 1 if a query matched nothing or a copy was damaged, and 2 if it could "
		"not be done.",
	.run = run,
};
