// Each line that is marked has the code of a function of its own.
// clang-format off
#define KEEP __attribute__((noinline))
#define INLINE __attribute__((always_inline))

volatile int sink;

template <typename F> static inline INLINE void call(F function) { function(); }

static inline INLINE void overload(int n) { sink += n; } // own
static inline INLINE void overload(long n) { sink -= n; } // own

static inline INLINE void holder(int) {
	call([]() INLINE { sink += 2; }); // own
}
static inline INLINE void holder(long) {
	call([]() INLINE { sink += 3; }); // own
}

int main()
{
	call([]() INLINE {
		sink += 4; // own
	});
	{
		call([]() INLINE {
			call([]() INLINE {
				sink += 5; // own
			});
			call([]() INLINE {
				sink += 6; // own
			});
		});
	}
	call([]() KEEP {
		sink += 7; // own
	});
	call([]() KEEP {
		sink += 8; // own
	});
	{
		struct Local {
			static INLINE void inlined() { sink += 9; } // own
			static KEEP void kept() { sink += 10; } // own
		};
		Local::inlined();
		Local::kept();
	}
	{
		struct Local {
			static INLINE void inlined() { sink += 11; } // own
			static KEEP void kept() { sink += 12; } // own
		};
		Local::inlined();
		Local::kept();
	}
	overload(13);
	overload(14L);
	holder(0);
	holder(0L);
}
