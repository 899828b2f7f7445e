/* What the driver calls in a generated library. The ELF entry point leads to it, so it needs no symbol. */
typedef void *(*opener)(const char *, int);

struct call {
    const char *symbol;
    void (*make)(void);
};

struct hooks {
    void *(*relay)(opener, const char *, int);
    const struct call *first, *end;
};

#define HIDDEN __attribute__((visibility("hidden")))
#define CALL(symbol, make) \
    static const struct call listed __attribute__((section("calls"), used, aligned(8))) = {symbol, make}

extern HIDDEN const struct hooks hooks;
