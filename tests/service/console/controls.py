"""Finding things as a user does, by their text."""


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def control(page, label):
    return page.get_by_label(label, exact=True)
