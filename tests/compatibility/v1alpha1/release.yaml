{commit: db05f8a, recordedAt: 1798277685}
