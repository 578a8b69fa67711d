#include "recorder/process/command_line.h"

#include <fcntl.h>

#include "base/memstream.h"

#define LEFT_OUT "..."
/* What follows this many bytes of files' names is left out. A link may have thousands. */
#define LONGEST_LINE (4 * KIB)
#define READ_SIZE (4 * KIB)
/* More at the end of a line are taken for padding. */
#define MOST_EMPTY_WORDS 3

/* From the least to the most telling. */
enum word_kind {
	WORD_OTHER,
	WORD_DIRECTORY,
	WORD_FILE,
};

struct command_word {
	const char *text;
	enum word_kind kind;
};

struct command_words {
	struct command_word *at;
	size_t len, cap;
};

static int open_place(const char *path)
{
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static bool read_words(struct buffer *words, uint32_t tid)
{
	AUTO_CLOSE int fd = open(path_printf("/proc/%u/cmdline", tid).text, O_RDONLY | O_CLOEXEC);
	ssize_t size = READ_SIZE;

	while (size == READ_SIZE && words->len < MOST_ARGUMENT_BYTES) {
		uint8_t *room = fd < 0 ? NULL : buffer_room(words, READ_SIZE + 1);

		if (!room || (size = read(fd, room, READ_SIZE)) < 0)
			return false;
		words->len += size;
		room[size] = '\0';
	}
	return true;
}

bool command_line_read(struct command_line *line, uint32_t tid)
{
	struct path program = {};
	const char *first;

	line->words.len = 0;
	if (!read_words(&line->words, tid))
		return false;
	if (!line->words.len)
		return true;
	line->directory = open_place(path_printf("/proc/%u/cwd", tid).text);
	line->root = open_place(path_printf("/proc/%u/root", tid).text);
	first = buffer_text(&line->words);
	line->is_named_after_file =
		strlen(first) >= COMM_SIZE && !strchr(first, '/') &&
		readlink(path_printf("/proc/%u/exe", tid).text, program.text, PATH_MAX - 1) > 0 &&
		starts_with(path_base(program.text), first);
	return true;
}

void command_line_adopt(struct command_line *line, uint32_t pid, const char *comm,
			struct cursor told)
{
	const uint8_t *end = told.left ? memchr(told.at, '\0', told.left) : NULL;
	struct cursor directory = cursor_take(&told, end ? end + 1 - told.at : 0);

	if (!end || !told.left)
		return;
	buffer_bytes(&line->words, told.at, MIN(told.left, MOST_ARGUMENT_BYTES));
	buffer_printf(&line->words, "%s", "");
	if (*directory.at == '/') {
		line->root = open_place(path_printf("/proc/%u/root", pid).text);
		/* One that could load the agent by our path is taken to have had our root. */
		if (line->root < 0)
			line->root = open_place("/");
		line->directory = open_path_in(line->root, (const char *)directory.at);
	}
	/* It has had no time to rewrite that word. */
	line->is_named_after_file =
		strlen(comm) == COMM_SIZE - 1 && starts_with(buffer_text(&line->words), comm);
}

void command_line_free(struct command_line *line)
{
	buffer_free(&line->words);
	close_fd(&line->directory);
	close_fd(&line->root);
}

static enum word_kind kind_of(const struct command_line *line, const char *word)
{
	AUTO_CLOSE int file = -1;
	struct stat status;

	/* "." and "/" exist wherever one is, so that proves nothing. */
	if (!word[strspn(word, "./")])
		return WORD_OTHER;
	if (*word == '/' ? line->root < 0 || (file = open_path_in(line->root, word)) < 0 ||
				   fstat(file, &status) != 0 :
			   fstatat(line->directory, word, &status, AT_NO_AUTOMOUNT) != 0)
		return WORD_OTHER;
	return S_ISDIR(status.st_mode) ? WORD_DIRECTORY : WORD_FILE;
}

/* A program that rewrites its line may pad it with NULs, or leave none. */
static bool split_words(const struct buffer *all, struct command_words *words)
{
	const char *at = buffer_text(all), *end = at + all->len;
	const char *padding = end;

	while (padding > at && !padding[-1])
		padding--;
	if (end - padding > MOST_EMPTY_WORDS + 1)
		end = padding;
	for (; at < end; at += strlen(at) + 1)
		if (!vec_push(words, (struct command_word){ .text = at }))
			return false;
	return true;
}

/* How many of the last words are the arguments of the launched command, which the trace has. */
static size_t count_launched(const struct command_words *words, char *const *launched)
{
	size_t count = 0;

	while (launched && launched[count + 1])
		count++;
	if (count >= words->len)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (!streq(words->at[words->len - count + i].text, launched[i + 1]))
			return 0;
	return count;
}

/* Directories are kept only where no file is named: a compiler is given dozens before its source.
 */
static enum word_kind judge_words(const struct command_line *line, const char *comm,
				  const struct argument_policy *policy, struct command_words *words)
{
	size_t judged =
		policy->keeps_all ? 0 : words->len - count_launched(words, policy->launched);
	enum word_kind least = WORD_DIRECTORY;
	struct command_word *first = words->at;
	size_t length = 0;

	/* Whoever starts a program chooses its first word, and the program may rewrite it. */
	if (judged && !streq(first->text, comm) && !line->is_named_after_file &&
	    !(policy->launched && streq(first->text, *policy->launched)) &&
	    kind_of(line, first->text) != WORD_FILE)
		first->text = comm;
	first->kind = WORD_FILE;
	for (size_t i = 1; i < words->len; i++) {
		struct command_word *word = &words->at[i];

		if (i >= judged) {
			word->kind = WORD_FILE;
		} else if (length < LONGEST_LINE) {
			word->kind = kind_of(line, word->text);
			least = MAX(least, word->kind);
			length += word->kind == WORD_FILE ? strlen(word->text) + 1 : 0;
		}
	}
	return least;
}

char *command_line_text(const struct command_line *line, const char *comm,
			const struct argument_policy *policy)
{
	AUTO(memstream_free) struct memstream text = {};
	AUTO_VEC struct command_words words = {};
	bool is_cut = line->words.len >= MOST_ARGUMENT_BYTES, is_in_gap = false;
	enum word_kind least;

	if (line->words.failed || !split_words(&line->words, &words) || !words.len ||
	    !memstream_begin(&text))
		return NULL;
	least = judge_words(line, comm, policy, &words);
	vec_each (word, &words) {
		bool is_first = word == words.at;
		bool is_kept = is_first ||
			       (word->kind >= least && !(is_cut && word == vec_last(&words)) &&
				(word->kind == WORD_FILE || ftell(text.out) < (long)LONGEST_LINE));

		if (is_kept) {
			fputs(is_first ? "" : " ", text.out);
			text_put_shell(text.out, word->text);
		} else if (!is_in_gap) {
			fputs(" " LEFT_OUT, text.out);
		}
		is_in_gap = !is_kept;
	}
	return memstream_text(&text) ? strdup(text.text) : NULL;
}

char *command_line_of(uint32_t tid, const char *comm, const struct argument_policy *policy)
{
	AUTO(command_line_free) struct command_line line = COMMAND_LINE_INIT;

	return command_line_read(&line, tid) ? command_line_text(&line, comm, policy) : NULL;
}
