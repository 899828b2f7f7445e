/* The little that is needed of libc, which the stand-in does not link. */
#include "gpu.h"

/* Return what follows `prefix` in `text`, or NULL if `text` does not start with it. */
const char *skip_prefix(const char *text, const char *prefix)
{
    for (; *prefix; prefix++, text++) {
        if (*text != *prefix)
            return NULL;
    }
    return text;
}

bool is_same_text(const char *first, const char *second)
{
    const char *rest = skip_prefix(first, second);
    return rest && !*rest;
}

/* Copy as much as fits, with a final NUL. Return whether all of it did. */
bool copy_text(char *buffer, size_t size, const char *text)
{
    if (size == 0)
        return false;

    size_t length = 0;
    for (; text[length] && length < size - 1; length++)
        buffer[length] = text[length];

    buffer[length] = '\0';
    return !text[length];
}

void copy_bytes(void *buffer, const void *bytes, size_t size)
{
    for (size_t index = 0; index < size; index++)
        ((char *)buffer)[index] = ((const char *)bytes)[index];
}

void clear_bytes(void *buffer, size_t size)
{
    for (size_t index = 0; index < size; index++)
        ((char *)buffer)[index] = 0;
}

/* Return the number that the first digits of `text` make, or 0 if there are none. */
int parse_number(const char *text)
{
    const int most_digits = 9; /* more could overflow */

    int number = 0;
    for (int index = 0; index < most_digits && text[index] >= '0' && text[index] <= '9'; index++)
        number = 10 * number + (text[index] - '0');
    return number;
}
