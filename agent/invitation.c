#include "agent/invitation.h"

#define MOST_DIGITS 20

static char *put_number(char *at, uint64_t number)
{
	char *end = at + 1;

	for (uint64_t rest = number; rest >= 10; rest /= 10)
		end++;
	for (char *digit = end; digit > at; number /= 10)
		*--digit = (char)('0' + number % 10);
	*end = '\0';
	return end;
}

struct memory_path invitation_memory_path(const struct invitation *invitation)
{
	struct memory_path path;
	char *at = put_number(stpcpy(path.text, "/proc/"), invitation->fields[INVITATION_RECORDER]);

	put_number(stpcpy(at, "/fd/"), invitation->fields[INVITATION_FD]);
	return path;
}

struct memory_path own_descriptor_path(int fd)
{
	struct memory_path path;

	put_number(stpcpy(path.text, "/proc/thread-self/fd/"), fd);
	return path;
}

void invitation_parse(struct invitation *invitation, const char *text)
{
	for (size_t i = 0; i < INVITATION_FIELDS && *text; text++) {
		if (*text == ':')
			i++;
		else
			invitation->fields[i] = invitation->fields[i] * 10 + (*text - '0');
	}
}

static size_t count_entries(char *const *environment)
{
	size_t count = 0;

	while (environment && environment[count])
		count++;
	return count;
}

size_t invitation_size(const struct invitation *invitation, const struct program *program,
		       char *const *environment)
{
	return (count_entries(environment) + 3) * sizeof(char *) + sizeof(INVITATION_VARIABLE) +
	       (size_t)INVITATION_FIELDS * (MOST_DIGITS + 1) + sizeof(PRELOAD_VARIABLE "::") +
	       sizeof(program->first_library) + strlen(program->preload) +
	       strlen(invitation->library);
}

/* Of several entries for LD_PRELOAD the loader takes the last, so the user's stays as it is. */
char **invitation_extend(const struct invitation *invitation, const struct program *program,
			 char *const *environment, void *room)
{
	const char *before[] = { program->preload, program->first_library };
	size_t count = count_entries(environment);
	char **entries = room, *at = (char *)(entries + count + 3);

	for (size_t i = 0; i < count; i++)
		entries[i] = environment[i];
	entries[count] = at;
	at = stpcpy(at, INVITATION_VARIABLE);
	for (size_t i = 0; i < INVITATION_FIELDS; i++)
		at = stpcpy(put_number(at, invitation->fields[i]), ":");
	entries[count + 1] = ++at;
	at = stpcpy(at, PRELOAD_VARIABLE);
	for (size_t i = 0; i < ARRAY_SIZE(before); i++)
		if (*before[i])
			at = stpcpy(stpcpy(at, before[i]), ":");
	stpcpy(at, invitation->library);
	entries[count + 2] = NULL;
	return entries;
}
