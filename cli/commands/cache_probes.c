#include "cli/commands/cache_probes.h"

#include "base/nearest.h"
#include "cli/commands/catalog.h"
#include "cli/commands/list_sites.h"
#include "cli/common/options.h"
#include "cli/common/terminal.h"

struct job {
	const struct probe_cache *cache;
	const struct probe_options *options;
	const char *subject;
	struct strings words; /* after the action; borrowed */
	struct probe_sites sites;
	struct arena arena;
	int status;
};

static void job_free(struct job *job)
{
	probe_sites_free(&job->sites);
	arena_free(&job->arena);
}

static bool show_sites(struct job *job)
{
	sites_show(&job->sites, job->options->as_json);
	return true;
}

static bool parse_query(struct job *job, const char *word, struct probe_query *query,
			struct error *err)
{
	return probe_query_parse(query, word + (*word == '%'), &job->arena, err);
}

/* All of a file, even one that is gone. */
static bool file_query(struct job *job, const char *path, struct probe_query *query,
		       struct error *err)
{
	/* A bare name that is no file here is a pattern for base names. */
	bool is_path = strchr(path, '/') || access(path, F_OK) == 0;

	query->path = arena_string(&job->arena, is_path ? probe_cache_path(path).text : path);
	return query->path || fail_memory(err);
}

static bool query_of_options(const struct job *job, struct probe_query *query, struct error *err)
{
	const char *id = job->options->build_id;

	*query = (struct probe_query){ .provider = "*", .name = "*" };
	return !id || cookie_parse(id, &query->build_id) ||
	       fail(err, "'%s' is not a build-id: that is an even number of hex digits", id);
}

static bool add_markers(struct job *job, struct error *err)
{
	return probe_cache_read_sdt(job->cache, &job->words, false, &job->sites, err) &&
	       show_sites(job);
}

static bool update_markers(struct job *job, struct error *err)
{
	return probe_cache_read_sdt(job->cache, &job->words, true, &job->sites, err) &&
	       show_sites(job);
}

static bool list_markers(struct job *job, struct error *err)
{
	struct probe_query query;

	if (!query_of_options(job, &query, err) ||
	    (!job->words.len &&
	     !probe_cache_list_sdt(job->cache, SCAN_NEVER, &query, &job->sites, err)))
		return false;
	vec_each (path, &job->words)
		if (!file_query(job, *path, &query, err) ||
		    !probe_cache_list_sdt(job->cache, SCAN_NEVER, &query, &job->sites, err))
			return false;
	return show_sites(job);
}

static bool add_probes(struct job *job, struct error *err)
{
	AUTO(saved_free) struct saved_probes added = {};
	const struct probe_options *options = job->options;

	if (!(options->path ? saved_define_uprobes(options->path, &job->words, &added, err) :
			      saved_define_kprobes(options->module, &job->words, &added,
						   job->cache->listener, err)) ||
	    !probe_cache_save(job->cache, &added, err))
		return false;
	vec_each (probe, &added)
		if (!probe_sites_add(&job->sites, probe->site))
			return fail_memory(err);
	return show_sites(job);
}

static bool list_probes(struct job *job, struct error *err)
{
	struct saved_filter filter = { .uprobes = streq(job->subject, "uprobe"),
				       .kprobes = streq(job->subject, "kprobe") };
	struct json json = { .out = stdout, .line_depth = 2 },
		    *to = job->options->as_json ? &json : NULL;

	if (!query_of_options(job, &filter.query, err))
		return false;
	if (to)
		json_object(to, NULL);
	if (!saved_show(job->cache, &filter, to, err))
		return false;
	if (to)
		json_end_object(to);
	return true;
}

static bool names_a_file(const char *word)
{
	struct stat status;

	return (stat(word, &status) == 0 && S_ISREG(status.st_mode)) ||
	       word[strcspn(word, "/@")] == '/';
}

static bool delete_each(struct job *job, struct error *err)
{
	bool of_kernel = streq(job->subject, "kprobe");

	vec_each (word, &job->words) {
		struct probe_query query = { .provider = "*", .name = "*" };
		size_t before = job->sites.len;

		if (!(!of_kernel && names_a_file(*word) ? file_query : parse_query)(job, *word,
										    &query, err))
			return false;
		if (!(streq(job->subject, "sdt") ?
			      probe_cache_delete_sdt(job->cache, &query, &job->sites, err) :
			      probe_cache_delete_saved(job->cache, of_kernel, &query, &job->sites,
						       err)))
			return false;
		if (job->sites.len == before) {
			say("your cache has no %s that matches %s", job->subject, *word);
			job->status = STATUS_FAILED;
		}
	}
	return show_sites(job);
}

static bool tell_unknown(struct job *job, const char *word, struct error *err)
{
	AUTO_VEC struct strings names = {};
	struct path typed = path_printf("%.*s", (int)strcspn(word, "@#"), word);
	struct nearest nearest = { .typed = typed.text };

	if (!probe_cache_names(&job->cache->store, &job->arena, &names))
		return fail_memory(err);
	vec_each (name, &names)
		nearest_offer(&nearest, strchr(typed.text, ':') ? *name : strchr(*name, ':') + 1);
	if (nearest.best && !streq(nearest.best, typed.text))
		say("the cache has no %s; did you mean %s?", word, nearest.best);
	else
		say("the cache has no %s; 'tr list sdt --scan' looks for new markers", word);
	job->status = STATUS_GATE;
	return true;
}

static bool query_each(struct job *job, struct error *err)
{
	vec_each (word, &job->words) {
		size_t before = job->sites.len;
		struct probe_query query;

		if (!parse_query(job, *word, &query, err) ||
		    !probe_cache_lookup(job->cache, &query, NULL, &job->sites, err) ||
		    (job->sites.len == before && !tell_unknown(job, *word, err)))
			return false;
	}
	return show_sites(job);
}

static const struct action {
	const char *subject, *verb;
	bool (*run)(struct job *job, struct error *err);
	const char
		*needs; /* at least one of these; "" if it may have none; NULL if it takes none */
	char option;	/* the one that it takes */
} actions[] = {
	{ .subject = "sdt", .verb = "add", .run = add_markers, .needs = "file" },
	{ .subject = "sdt", .verb = "update", .run = update_markers, .needs = "" },
	{ .subject = "sdt", .verb = "del", .run = delete_each, .needs = "marker or file" },
	{ .subject = "sdt", .verb = "list", .run = list_markers, .needs = "", .option = 'b' },
	{ .subject = "uprobe",
	  .verb = "add",
	  .run = add_probes,
	  .needs = "function",
	  .option = 'x' },
	{ .subject = "uprobe", .verb = "del", .run = delete_each, .needs = "probe or file" },
	{ .subject = "uprobe", .verb = "list", .run = list_probes, .option = 'b' },
	{ .subject = "kprobe",
	  .verb = "add",
	  .run = add_probes,
	  .needs = "function",
	  .option = 'm' },
	{ .subject = "kprobe", .verb = "del", .run = delete_each, .needs = "probe" },
	{ .subject = "kprobe", .verb = "list", .run = list_probes, .option = 'b' },
	{ .subject = "query", .run = query_each, .needs = "event" },
};

static int run_action(const struct action *action, struct job *job)
{
	const struct probe_options *options = job->options;
	const char *given[] = { options->path, options->module, options->build_id };
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(given); i++)
		if (given[i] && action->option != "xmb"[i])
			return command_misused(&cache_command, "-%c was not expected", "xmb"[i]);
	if (action->option == 'x' && !options->path)
		return command_misused(&cache_command, "name the program or library with -x");
	if (!action->needs && job->words.len)
		return command_misused(&cache_command, "'%s' was not expected", job->words.at[0]);
	if (action->needs && *action->needs && !job->words.len)
		return command_misused(&cache_command, "name at least one %s", action->needs);
	return action->run(job, &err) ? job->status : say_failure(&err, STATUS_FAILED);
}

int probe_cache_run(const struct probe_cache *cache, const struct probe_options *options,
		    const struct strings *words)
{
	AUTO(job_free)
	struct job job = { .cache = cache, .options = options, .subject = words->at[0] };
	bool is_subject = false;

	for (const struct action *action = actions; action < actions + ARRAY_SIZE(actions);
	     action++) {
		size_t used = action->verb ? 2 : 1;

		if (!streq(action->subject, job.subject))
			continue;
		is_subject = true;
		if (action->verb && (words->len < 2 || !streq(action->verb, words->at[1])))
			continue;
		job.words = (struct strings){ .at = words->at + used, .len = words->len - used };
		return run_action(action, &job);
	}
	if (!is_subject)
		return command_refuse_word(&cache_command, "buildid|sdt|uprobe|kprobe|query",
					   job.subject);
	return command_misused(&cache_command, "after '%s', say add, del%s or list", job.subject,
			       streq(job.subject, "sdt") ? ", update" : "");
}
