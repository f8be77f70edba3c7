"""Metrics, in a file of their own."""

import numpy as np


def confusion(guesses, labels, classes):
    table = np.zeros((classes, classes), int)
    for guess, label in zip(guesses, labels):
        table[label.item(), guess.item()] += 1
    return table


def macro_recall(guesses, labels, classes):
    table = confusion(guesses, labels, classes)
    return float(np.mean(table.diagonal() / np.maximum(table.sum(1), 1)))
