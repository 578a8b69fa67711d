#include "reader/views/notices.h"

static void keep(struct notices *notices, struct strings *list, const char *text)
{
	pthread_mutex_lock(&notices->lock);
	text = arena_string(&notices->arena, text);
	notices->failed |= !text || !vec_push(list, text);
	pthread_mutex_unlock(&notices->lock);
}

static void keep_warning(void *context, const char *text)
{
	struct notices *notices = context;

	keep(notices, &notices->warnings, text);
	if (notices->next && notices->next->warning)
		notices->next->warning(notices->next->context, text);
}

static void keep_note(void *context, const char *text)
{
	struct notices *notices = context;

	keep(notices, &notices->notes, text);
	if (notices->next && notices->next->note)
		notices->next->note(notices->next->context, text);
}

static void pass_progress(void *context, const char *text)
{
	const struct notices *notices = context;

	if (notices->next && notices->next->progress)
		notices->next->progress(notices->next->context, text);
}

struct listener notices_listener(struct notices *notices)
{
	return (struct listener){ .warning = keep_warning,
				  .progress = pass_progress,
				  .context = notices,
				  .note = keep_note };
}

static void write_list(struct json *json, const char *key, const struct strings *list)
{
	json_array(json, key);
	vec_each (text, list)
		json_string(json, NULL, *text);
	json_end_array(json);
}

bool notices_write(const struct notices *notices, struct json *json)
{
	write_list(json, "warnings", &notices->warnings);
	write_list(json, "notes", &notices->notes);
	return !notices->failed;
}

void notices_free(struct notices *notices)
{
	arena_free(&notices->arena);
	vec_free(&notices->warnings);
	vec_free(&notices->notes);
}

void profile_tell_doubts(const struct profile *profile, const struct listener *to)
{
	vec_each (each, &profile->trace.binaries) {
		const struct dso *dso = (*each)->dso;

		if (dso && dso->binary == *each && (*each)->resolution.match == MATCH_PATH)
			tell_warning(to,
				     "%s was found by its path alone, so its names may be wrong",
				     dso->name);
	}
	if (filter_is_set(&profile->options->filter))
		tell_note(to, "this is only the part of the trace that passed a filter");
}
