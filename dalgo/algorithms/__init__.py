"""Every algorithm. One more line here gives it YAML, saving, its docs and the contract tests.

Each module is loaded when its algorithm is first asked for.
"""

lazy from .associations.apriori import Apriori as Apriori
lazy from .bayes.naive import BernoulliNB as BernoulliNB
lazy from .bayes.naive import CategoricalNB as CategoricalNB
lazy from .bayes.naive import GaussianNB as GaussianNB
lazy from .bayes.naive import MultinomialNB as MultinomialNB
lazy from .bayes.naive import NaiveBayes as NaiveBayes
lazy from .clustering.agglomerative import AgglomerativeClustering as AgglomerativeClustering
lazy from .clustering.divisive import DivisiveClustering as DivisiveClustering
lazy from .clustering.kcenter import KCenter as KCenter
lazy from .clustering.kmeans import KMeans as KMeans
lazy from .clustering.kmedian import KMedian as KMedian
lazy from .clustering.mixture import GaussianMixture as GaussianMixture
lazy from .clustering.som import SelfOrganizingMap as SelfOrganizingMap
lazy from .ensembles.adaboost import AdaBoostClassifier as AdaBoostClassifier
lazy from .ensembles.bagging import BaggingClassifier as BaggingClassifier
lazy from .ensembles.bagging import BaggingRegressor as BaggingRegressor
lazy from .ensembles.stacking import StackingClassifier as StackingClassifier
lazy from .ensembles.stacking import StackingRegressor as StackingRegressor
lazy from .ensembles.voting import VotingClassifier as VotingClassifier
lazy from .ensembles.voting import VotingRegressor as VotingRegressor
lazy from .experts.games import ZeroSumGame as ZeroSumGame
lazy from .experts.multiplicative import MultiplicativeWeights as MultiplicativeWeights
lazy from .experts.portfolio import OnlinePortfolio as OnlinePortfolio
lazy from .experts.programs import LinearProgram as LinearProgram
lazy from .linear.bayesian import BayesianLinearRegression as BayesianLinearRegression
lazy from .linear.least_squares import LinearRegression as LinearRegression
lazy from .linear.logistic import LogisticRegression as LogisticRegression
lazy from .linear.penalised import ElasticNet as ElasticNet
lazy from .linear.penalised import Lasso as Lasso
lazy from .linear.penalised import Ridge as Ridge
lazy from .meta.best_of import BestOf as BestOf
lazy from .meta.chain import Chain as Chain
lazy from .meta.self_training import SelfTraining as SelfTraining
lazy from .networks.network import BayesianNetwork as BayesianNetwork
lazy from .reduction.lle import LocallyLinearEmbedding as LocallyLinearEmbedding
lazy from .reduction.pca import PCA as PCA
lazy from .reinforcement.q_iteration import QIteration as QIteration
lazy from .stochastic.mlp import MLPClassifier as MLPClassifier
lazy from .stochastic.mlp import MLPRegressor as MLPRegressor
lazy from .stochastic.sgd import SGDClassifier as SGDClassifier
lazy from .stochastic.sgd import SGDRegressor as SGDRegressor
lazy from .svm.kernel import SVC as SVC
lazy from .svm.linear import LinearSVC as LinearSVC
lazy from .trees.boosting import GradientBoostingClassifier as GradientBoostingClassifier
lazy from .trees.boosting import GradientBoostingRegressor as GradientBoostingRegressor
lazy from .trees.decision import DecisionTreeClassifier as DecisionTreeClassifier
lazy from .trees.decision import DecisionTreeRegressor as DecisionTreeRegressor
lazy from .trees.forest import RandomForestClassifier as RandomForestClassifier
lazy from .trees.forest import RandomForestRegressor as RandomForestRegressor
lazy from .trees.id3 import ID3 as ID3
