/* An intrusive list with the names of BSD's sys/queue.h, which musl lacks. */
#pragma once

#define LIST_HEAD(name, type) struct name { struct type *first; }
#define LIST_ENTRY(type) struct { struct type *next, **previous; }
#define LIST_FOREACH(item, head, field) for ((item) = (head)->first; (item); (item) = (item)->field.next)

#define LIST_INSERT_HEAD(head, item, field)                                                        \
  do {                                                                                             \
    if (((item)->field.next = (head)->first)) (head)->first->field.previous = &(item)->field.next; \
    (head)->first = (item);                                                                        \
    (item)->field.previous = &(head)->first;                                                       \
  } while (0)

#define LIST_REMOVE(item, field)                                                         \
  do {                                                                                   \
    if ((item)->field.next) (item)->field.next->field.previous = (item)->field.previous; \
    *(item)->field.previous = (item)->field.next;                                        \
  } while (0)
