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

bool notices_write(const struct notices *notices, struct json *json)
{
	json_strings(json, "warnings", &notices->warnings);
	json_strings(json, "notes", &notices->notes);
	return !notices->failed;
}

void notices_free(struct notices *notices)
{
	arena_free(&notices->arena);
	vec_free(&notices->warnings);
	vec_free(&notices->notes);
}
