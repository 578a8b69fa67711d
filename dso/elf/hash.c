#include "dso/elf/hash.h"

#include <endian.h>
#include <errno.h>
#include <md5.h>
#include <xxhash.h>
#include <zlib.h>

#include "base/io.h"
#include "dso/elf/symtab.h"

#define BLOCK (64 * KIB)

typedef void consumer(void *state, const void *data, size_t size);

static bool feed(int fd, uint64_t offset, uint64_t size, consumer *consume, void *state)
{
	char block[BLOCK];

	for (uint64_t done = 0; done < size; done += BLOCK) {
		size_t part = MIN(size - done, BLOCK);

		if (!read_at(fd, block, part, offset + done))
			return false;
		consume(state, block, part);
	}
	return true;
}

static bool feed_whole(int fd, consumer *consume, void *state)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return false;
	if (!file_is_hollow(fd, &status))
		return feed(fd, 0, status.st_size, consume, state);
	errno = EFBIG;
	return false;
}

static void consume_xxh3(void *state, const void *data, size_t size)
{
	XXH3_128bits_update(state, data, size);
}

static void consume_crc(void *state, const void *data, size_t size)
{
	uint32_t *crc = state;

	*crc = crc32_z(*crc, data, size);
}

static XXH3_state_t *new_state(void)
{
	XXH3_state_t *state = XXH3_createState();

	if (state)
		XXH3_128bits_reset(state);
	return state;
}

static void free_state(XXH3_state_t **state)
{
	XXH3_freeState(*state);
}

static struct cookie cookie_of(XXH128_hash_t hash)
{
	XXH128_canonical_t canonical;

	XXH128_canonicalFromHash(&canonical, hash);
	return cookie_from(canonical.digest, sizeof(canonical.digest));
}

struct cookie hash_bytes(const void *data, size_t size)
{
	return cookie_of(XXH3_128bits(data, size));
}

bool hash_content(int fd, struct cookie *content)
{
	AUTO(free_state) XXH3_state_t *state = new_state();

	if (!state || !feed_whole(fd, consume_xxh3, state))
		return false;
	*content = cookie_of(XXH3_128bits_digest(state));
	return true;
}

/* The cookie is absent if the file has no sections of code. */
static bool hash_code(int fd, const struct elf_file *file, struct cookie *code)
{
	AUTO(free_state) XXH3_state_t *state = new_state();
	const uint64_t flags = SHF_ALLOC | SHF_EXECINSTR;
	bool any = false;

	*code = (struct cookie){};
	if (!state)
		return false;
	elf_each_section (section, file) {
		GElf_Shdr header = section.header;
		uint64_t place[] = { htole64(header.sh_addr), htole64(header.sh_size) };

		if ((header.sh_flags & flags) != flags || !header.sh_size)
			continue;
		if (header.sh_type == SHT_NOBITS)
			return true;
		consume_xxh3(state, place, sizeof(place));
		if (!feed(fd, header.sh_offset, header.sh_size, consume_xxh3, state))
			return false;
		any = true;
	}
	if (any)
		*code = cookie_of(XXH3_128bits_digest(state));
	return true;
}

struct cookie hash_names(const struct elf_file *file)
{
	struct symtab table = symtab_static(file);
	bool has_locals = false;
	uint64_t sum = 0;

	symtab_each (symbol, &table) {
		if (GELF_ST_TYPE(symbol.entry.st_info) != STT_FUNC)
			continue;
		/* A sum, because tools that rewrite a file may reorder its symbols. */
		sum += XXH3_64bits_withSeed(symbol.name, strlen(symbol.name),
					    symbol.entry.st_value);
		has_locals |= GELF_ST_BIND(symbol.entry.st_info) == STB_LOCAL;
	}
	sum = htole64(sum);
	return cookie_from(&sum, has_locals ? sizeof(sum) : 0);
}

bool hash_file(int fd, struct cookies *cookies)
{
	AUTO(elf_file_close) struct elf_file file = {};
	struct error ignored;

	*cookies = (struct cookies){};
	if (!hash_content(fd, &cookies->content))
		return false;
	if (!elf_file_open(&file, fd, &ignored))
		return true;
	cookies->build_id = file.build_id;
	cookies->names = hash_names(&file);
	/* Sections that lie outside the file do not stop it from running. */
	return hash_code(fd, &file, &cookies->code) || errno == ENODATA || errno == EINVAL;
}

bool hash_crc(int fd, uint32_t *crc)
{
	*crc = 0;
	return feed_whole(fd, consume_crc, crc);
}

static void consume_md5(void *state, const void *data, size_t size)
{
	MD5Update(state, data, size);
}

bool hash_md5(int fd, struct cookie *md5)
{
	MD5_CTX state;

	MD5Init(&state);
	if (!feed_whole(fd, consume_md5, &state))
		return false;
	*md5 = (struct cookie){ .len = MD5_DIGEST_LENGTH };
	MD5Final(md5->bytes, &state);
	return true;
}
