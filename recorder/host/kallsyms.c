#include "recorder/host/kallsyms.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/draft.h"
#include "dso/elf/hash.h"

#define MAGIC "trksyms2"
#define PAGE 4096
/* The padding before a function, where a return address less one lands if it is the entry. */
#define PADDING_PREFIX "__pfx_"

/* The file: this header, the symbols by address, then their names. It never leaves the machine. */
struct kallsyms_header {
	char magic[8];
	uint8_t checksum[8]; /* of all that follows it */
	uint64_t count;
};

struct kernel_symbol {
	struct range range;
	uint64_t name;
};

struct kallsyms_line {
	uint64_t address;
	char type;
	const char *name, *module;
};

static bool parse_line(char *text, struct kallsyms_line *line)
{
	char *at;

	line->address = strtoull(text, &at, 16);
	if (at == text || strnlen(at, 4) < 4)
		return false;
	line->type = at[1];
	at += 3;
	line->name = strsep(&at, "\t\n");
	line->module = at ?: "";
	return true;
}

uint64_t kallsyms_text_start(void)
{
	FILE *file = fopen(KALLSYMS, "re");
	struct kallsyms_line line = {};
	char text[1024];

	if (!file)
		return 0;
	while (fgets(text, sizeof(text), file))
		if (parse_line(text, &line) && strchr("tT", line.type))
			break;
	fclose(file);
	return line.address;
}

/* Of several names for one address, the best comes first. */
static int compare_lines(const void *left, const void *right)
{
	const struct kallsyms_line *a = left, *b = right;

	return COMPARE(a->address, b->address)				   ?:
		       COMPARE(strspn(a->name, "_"), strspn(b->name, "_")) ?:
		       COMPARE(a->type, b->type)			   ?:
									     strcmp(a->name, b->name);
}

/* Programs and trampolines come and go within a boot, so the table must not remember them. */
static bool is_lasting_function(const struct kallsyms_line *line)
{
	return line->address && strchr("tTwW", line->type) && !streq(line->module, "[bpf]") &&
	       !starts_with(line->module, "[__builtin__") && !streq(line->name, "_etext") &&
	       !streq(line->name, "_einittext");
}

/* A function ends where the next symbol starts, unless that may be far away in another module. */
static uint64_t end_of(const struct kallsyms_line *line, const struct kallsyms_line *next)
{
	uint64_t page_end = (line->address | (PAGE - 1)) + 1;

	if (!next)
		return page_end;
	return streq(line->module, next->module) ? next->address : MIN(next->address, page_end);
}

static struct cookie checksum_of(const void *table, size_t size)
{
	size_t start = offsetof(struct kallsyms_header, count);

	return hash_bytes((const char *)table + start, size - start);
}

static void build_from(struct buffer *out, const struct kallsyms_line *lines, size_t count)
{
	AUTO(buffer_free) struct buffer names = {};
	struct kallsyms_header header = {};

	memcpy(header.magic, MAGIC, sizeof(header.magic));
	buffer_bytes(out, &header, sizeof(header));
	for (size_t i = 0, next = 0; i < count; i = next) {
		const char *name = lines[i].name;
		struct kernel_symbol symbol = { .range.start = lines[i].address,
						.name = names.len };

		while (next < count && lines[next].address == lines[i].address)
			next++;
		if (!is_lasting_function(&lines[i]))
			continue;
		symbol.range.end = end_of(&lines[i], next < count ? &lines[next] : NULL);
		name += starts_with(name, PADDING_PREFIX) ? strlen(PADDING_PREFIX) : 0;
		buffer_bytes(&names, name, strlen(name) + 1);
		buffer_bytes(out, &symbol, sizeof(symbol));
		header.count++;
	}
	buffer_bytes(out, names.at, names.len);
	out->failed |= names.failed;
	if (out->failed)
		return;
	memcpy(out->at, &header, sizeof(header));
	memcpy(header.checksum, checksum_of(out->at, out->len).bytes, sizeof(header.checksum));
	memcpy(out->at, &header, sizeof(header));
}

static bool adopt(struct kallsyms *table, const void *data, size_t size)
{
	const struct kallsyms_header *header = data;

	if (size <= sizeof(*header) || memcmp(header->magic, MAGIC, sizeof(header->magic)) != 0 ||
	    header->count > (size - sizeof(*header)) / sizeof(*table->symbols) ||
	    ((const char *)data)[size - 1])
		return false;
	table->symbols = (const struct kernel_symbol *)(header + 1);
	table->count = header->count;
	table->names = (const char *)(table->symbols + table->count);
	table->names_size = (const char *)data + size - table->names;
	return true;
}

uint64_t kallsyms_read(struct kallsyms *table, const char *path, const char *module,
		       const char *anchor)
{
	struct buffer *out = &table->built;
	AUTO(buffer_free) struct buffer text = {};
	VEC(struct kallsyms_line) lines = {};
	uint64_t address = 0;
	struct kallsyms_line line;

	out->failed = !read_file(path, &text);
	for (char *rest = (char *)text.at; rest && !out->failed;) {
		if (!parse_line(strsep(&rest, "\n"), &line) ||
		    (module && !streq(line.module, module)))
			continue;
		out->failed = !vec_push(&lines, line);
		if (anchor && streq(line.name, anchor))
			address = line.address;
	}
	vec_sort(&lines, compare_lines);
	build_from(out, lines.at, lines.len);
	vec_free(&lines);
	return !out->failed && adopt(table, out->at, out->len) ? address : 0;
}

static bool load_kept(struct kallsyms *table, const char *path)
{
	AUTO_CLOSE int fd = open_regular(path);
	struct kallsyms_header *mapped;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0 || status.st_uid != geteuid())
		return false;
	mapped = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (mapped == MAP_FAILED)
		return false;
	table->mapped = mapped;
	table->mapped_size = status.st_size;
	return table->mapped_size > sizeof(*mapped) &&
	       memcmp(mapped->checksum, checksum_of(mapped, status.st_size).bytes,
		      sizeof(mapped->checksum)) == 0 &&
	       adopt(table, mapped, status.st_size);
}

/* The new table replaces all others, which are of boots that are over. */
static void keep(const struct store *store, const char *path, const struct buffer *table)
{
	AUTO(draft_close) struct draft draft = DRAFT_INIT;
	struct path folder_path = store_path(store, "kernel", "");
	struct error ignored;
	DIR *folder;

	if (!store_prepare(store, "kernel", &ignored) || !(folder = opendir(folder_path.text)))
		return;
	for (struct dirent *entry; (entry = readdir(folder));)
		unlinkat(dirfd(folder), entry->d_name, 0);
	closedir(folder);
	if (draft_open(&draft, folder_path.text) && write_all(draft.fd, table->at, table->len))
		draft_publish(&draft, path);
}

void kallsyms_load(struct kallsyms *table, const struct store *store, bool may_write,
		   const struct cookie *modules)
{
	/* The kernel may hide its addresses from the user who called sudo. */
	struct store own = store_for_secrets(store);
	struct path boot = boot_id(), path = { .text = "" };

	*table = (struct kallsyms){};
	if (boot.text[0])
		path = store_path(&own, "kernel",
				  path_printf("%s-%s", boot.text, cookie_hex(modules).text).text);
	if (load_kept(table, path.text))
		return;
	kallsyms_read(table, KALLSYMS, NULL, NULL);
	if (table->symbols && may_write && path.text[0])
		keep(&own, path.text, &table->built);
}

const char *kallsyms_find(const struct kallsyms *table, uint64_t address, struct range *range)
{
	size_t rank = range_rank(table->symbols, table->count, sizeof(*table->symbols), address);
	const struct kernel_symbol *symbol = rank ? &table->symbols[rank - 1] : NULL;

	if (!symbol || address >= symbol->range.end || symbol->name >= table->names_size)
		return NULL;
	*range = symbol->range;
	return table->names + symbol->name;
}

void kallsyms_free(struct kallsyms *table)
{
	if (table->mapped)
		munmap(table->mapped, table->mapped_size);
	buffer_free(&table->built);
	*table = (struct kallsyms){};
}
